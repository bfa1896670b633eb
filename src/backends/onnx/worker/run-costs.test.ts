import assert from "node:assert/strict";
import { test } from "node:test";
import { RunCosts, SHORT_RUN_US } from "./run-costs.ts";

const LATER_US = 1e6;

test("only inputs no larger than those of a short run stay on the worker's thread", () => {
  const costs = new RunCosts();
  assert.equal(costs.staysHere([0], LATER_US, false), false);
  costs.ran([100], 0, SHORT_RUN_US - 1, false);
  costs.ran([200], 0, SHORT_RUN_US, false);
  assert.deepEqual(
    [100, 101].map((bytes) => costs.staysHere([bytes], LATER_US, false)),
    [true, false],
  );
  costs.ran([100], 0, SHORT_RUN_US, true);
  assert.equal(costs.staysHere([100], LATER_US, false), false);
});

test("inputs stay only if one short run had every axis as long", () => {
  const costs = new RunCosts();
  costs.ran([1, 100], 0, 1, false);
  costs.ran([100, 1], 0, 1, false);
  const stays = (...sizes) => costs.staysHere(sizes, LATER_US, false);
  assert.deepEqual([stays(1, 50), stays(50, 1), stays(10, 10), stays(1)], [true, true, false, false]);
});

test("a short run leaves the thread under load, and a tiny one does not", () => {
  const after = (tookUs) => {
    const costs = new RunCosts();
    for (let run = 0; run < 20; run++) costs.ran([1], 0, tookUs, true);
    return [
      costs.staysHere([1], LATER_US, false),
      costs.staysHere([1], LATER_US, true),
      costs.staysHere([1], tookUs + 1, false),
      costs.isWorthWidth,
    ];
  };
  assert.deepEqual(after(500), [true, false, false, true]);
  assert.deepEqual(after(20), [true, true, true, false]);
});
