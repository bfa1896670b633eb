import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { RecentQuantiles } from "./recent-quantiles.ts";

test("a quantile is within 1% of the exact one", () => {
  const durations = fc.array(fc.integer({ min: 0, max: 2e9 }), { minLength: 1 });
  fc.assert(
    fc.property(durations, fc.constantFrom(0, 0.5, 0.9, 0.999, 1), (values, quantile) => {
      const recent = new RecentQuantiles(new FakeClock());
      for (const value of values) recent.observe(value);
      const exact = values.toSorted((a, b) => a - b)[Math.max(Math.ceil(quantile * values.length), 1) - 1];
      assert.ok(Math.abs(recent.at(quantile) - exact) <= exact * 0.01 + 0.5);
    }),
    { seed: 1 },
  );
});

test("a duration is forgotten after a minute", () => {
  const clock = new FakeClock();
  const recent = new RecentQuantiles(clock);
  recent.observe(30);
  clock.advanceUs(59_999_999);
  recent.observe(10);
  assert.equal(recent.at(1), 30);
  clock.advanceUs(1);
  assert.equal(recent.at(1), 10);
  clock.advanceUs(1e12);
  assert.equal(recent.at(1), Number.NaN);
});
