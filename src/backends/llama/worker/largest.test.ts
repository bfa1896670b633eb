import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { indicesOfLargest } from "./largest.ts";

test("the largest are the start of a stable sort of the usable values", () => {
  const value = fc.oneof(fc.float(), fc.constantFrom(0, 1, Number.NaN, Number.NEGATIVE_INFINITY));
  fc.assert(
    fc.property(fc.array(value, { maxLength: 200, size: "max" }), fc.nat(45), (list, count) => {
      const sorted = [...list.keys()]
        .filter((at) => list[at] > Number.NEGATIVE_INFINITY)
        .sort((a, b) => Number(list[a] < list[b]) - Number(list[a] > list[b]));
      assert.deepEqual(indicesOfLargest(Float32Array.from(list), count), sorted.slice(0, count));
    }),
    { numRuns: 500 },
  );
});
