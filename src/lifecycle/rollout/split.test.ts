import assert from "node:assert/strict";
import { test } from "node:test";
import { parseShares } from "../../config/rollout.ts";
import { Split } from "./split.ts";

const split = (text) => new Split("m", parseShares(text));
const count = (list, wanted) => list.filter((each) => each === wanted).length;

test("every run of turns as long as the split's period has each version's exact share", () => {
  const turns = Array.from({ length: 100 }, Split.prototype.next.bind(split("1:70,2:20,3:10,4:0")));
  for (let from = 0; from <= 90; from++) {
    const run = turns.slice(from, from + 10);
    assert.deepEqual(
      [1, 2, 3, 4].map((version) => count(run, version)),
      [7, 2, 1, 0],
    );
  }
});

test("keys follow the shares, and a growing canary only gains them", () => {
  const keys = Array.from({ length: 4000 }, (_, index) => `user-${index}`);
  const [before, after] = ["1:90,2:10", "1:50,2:50"].map((text) =>
    keys.map((key) => split(text).versionFor(key)),
  );
  assert.ok(Math.abs(count(before, 2) - 400) < 60 && Math.abs(count(after, 2) - 2000) < 100);
  assert.ok(before.every((version, index) => version === 1 || after[index] === 2));
});

test("replicas of different releases agree on a key's version", () => {
  const chosen = Array.from("abcdefghijklmnop", (key) => split("1:50,2:30,3:20").versionFor(key));
  assert.equal(chosen.join(""), "1131231132322332");
});
