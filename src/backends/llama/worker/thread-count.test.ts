import assert from "node:assert/strict";
import { test } from "node:test";
import { ThreadCount } from "./thread-count.ts";

test("threads follow the cores that they get, and more are tried ever less often", () => {
  const threads = new ThreadCount(8);
  let nowUs = 0;
  const run = (seconds, cores) =>
    Array.from({ length: seconds * 4 }, () => {
      nowUs += 250_000;
      threads.record(250_000, 250_000 * Math.min(cores, threads.value), nowUs);
      return threads.value;
    });
  assert.deepEqual(new Set(run(5, 7.7)), new Set([8]));
  assert.deepEqual(run(1, 3.2), [3, 3, 3, 3]);
  assert.equal(run(30, 3.2).filter((value) => value > 3).length, 4);
  assert.equal(run(10, 8).at(-1), 8);
  assert.deepEqual(new Set(run(30, 0.5)), new Set([1]));
});
