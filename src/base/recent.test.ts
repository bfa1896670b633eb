import assert from "node:assert/strict";
import { test } from "node:test";
import { Recent } from "./recent.ts";

test("the value that was used longest ago goes first, and one that could never fit displaces none", () => {
  const recent = new Recent(3000);
  recent.add("a", 1, 1000);
  recent.add("b", 2, 1000);
  assert.equal(recent.get("a"), 1);
  recent.add("c", 3, 1000);
  recent.add("d", 4, 3000);
  assert.deepEqual(
    [..."abcd"].map((key) => recent.get(key)),
    [1, undefined, 3, undefined],
  );
});
