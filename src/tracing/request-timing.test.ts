import assert from "node:assert/strict";
import { test } from "node:test";
import { timerOfAll } from "../worker/batch-timer.ts";
import { MAX_STEPS } from "./call-times.ts";
import { RequestTiming } from "./request-timing.ts";

const MS = 1000;

function uploaded(atMs = 0, decoupled = false) {
  const timing = new RequestTiming("r", 0);
  timing.uploadedUs = atMs * MS;
  timing.calls.reached({ name: "m", version: 2, decoupled });
  return timing;
}

/** Returns what ends the call. */
function begin(timer, queuedMs, startMs) {
  const call = {
    queuedUs: queuedMs * MS,
    times: startMs === undefined ? undefined : { startUs: startMs * MS },
  };
  timer.began(call, false);
  return (endMs) => timer.ended(call, endMs * MS, "ended");
}

/** Those that are not 0. */
function phases(timing, endMs) {
  const times = Object.entries(timing.breakdown(endMs * MS)).filter(
    ([name, ms]) => name.endsWith("_ms") && name !== "duration_ms" && ms > 0,
  );
  return Object.fromEntries(times.map(([name, ms]) => [name.slice(0, -3), ms]));
}

test("each moment of a request belongs to one phase", () => {
  const timing = uploaded(1);
  timing.calls.awaitsLoad(3 * MS);
  begin(timing.calls, 7, 15)(31);
  assert.deepEqual(phases(timing, 63), { upload: 1, prepare: 2, load: 4, queue: 8, model: 16, send: 32 });
});

test("a request that ends early counts up to its end, wherever it was", () => {
  assert.deepEqual(phases(new RequestTiming("r", 0), 5), { upload: 5 });
  const [loading, queued, running] = [uploaded(), uploaded(), uploaded()];
  loading.calls.awaitsLoad(0);
  begin(queued.calls, 0, undefined);
  const end = begin(running.calls, 0, 1);
  assert.deepEqual(phases(loading, 5), { load: 5 });
  assert.deepEqual(phases(queued, 5), { queue: 5 });
  assert.deepEqual(phases(running, 5), { queue: 1, model: 4 });
  end(9);
  assert.deepEqual(phases(running, 5), { queue: 1, model: 4 });
});

test("calls that overlap count once, and the time between calls is preparation", () => {
  const timing = uploaded();
  const ends = Array.from({ length: 1000 }, (_, row) => begin(timing.calls, 0, 10 + row));
  for (const [row, end] of ends.entries()) end(11 + row);
  begin(timing.calls, 1015, 1016)(1020);
  assert.deepEqual(phases(timing, 1020), { prepare: 5, queue: 11, model: 1004 });
});

test("a pause is taken from the queue, and from a model only if that streams", () => {
  for (const [decoupled, expected] of [
    [true, { queue: 2, model: 4, paused: 14 }],
    [false, { queue: 2, model: 10, paused: 8 }],
  ]) {
    const timing = uploaded(0, decoupled);
    const end = begin(timing.calls, 0, 10);
    timing.pause(2 * MS);
    timing.resume(16 * MS);
    end(20);
    assert.deepEqual(phases(timing, 20), expected);
  }
});

test("a pause ends with its call", () => {
  const timing = uploaded(0, true);
  const end = begin(timing.calls, 0, 0);
  timing.pause(2 * MS);
  end(5);
  assert.deepEqual(phases(timing, 9), { model: 2, paused: 3, send: 4 });
});

test("steps are bounded at any depth, and repeated calls share one", () => {
  const timing = uploaded();
  for (let at = 0; at < 5000; at++) begin(timing.calls.step("row", 1), at, at)(at + 1);
  assert.equal(timing.breakdown(5000 * MS).steps_omitted, undefined);
  let depth = 0;
  for (let timer = timing.calls.step("self", 1); timer; timer = timer.step("self", 1)) depth += 1;
  const { steps, steps_omitted } = timing.breakdown(5000 * MS);
  assert.deepEqual(
    [depth, steps[0].calls, steps[0].model_ms, steps_omitted],
    [MAX_STEPS - 1, 5000, 5000, true],
  );
});

test("a call made for a whole batch shows once in each of its requests", () => {
  const [a, b] = [uploaded(), uploaded()];
  begin(timerOfAll([a.calls, a.calls, undefined, b.calls]).step("leaf", -1), 1, 3)(7);
  for (const timing of [a, b]) {
    const [{ model, start_ms, queue_ms, model_ms, calls }] = timing.breakdown(9 * MS).steps;
    assert.deepEqual([model, start_ms, queue_ms, model_ms, calls], ["leaf", 1, 2, 4, 1]);
  }
});
