import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { RequestTiming } from "./request-timing.ts";
import { KEPT_FOR_US, KEPT_PER_PERIOD, MAX_MODELS, PERIOD_US, SlowRequests } from "./slow-requests.ts";

function start() {
  const clock = new FakeClock();
  const slow = new SlowRequests(clock);
  function offer(name, ms, reached = true) {
    const timing = new RequestTiming(`${name}-${ms}`, clock.nowUs() - ms * 1000);
    timing.asksFor(name);
    if (reached) timing.calls.reached({ name, version: 1, decoupled: false });
    slow.offer(timing, clock.nowUs(), "http", "succeeded", 200);
  }
  return { clock, slow, offer, kept: (name) => slow.list(name).map((each) => each.duration_ms) };
}

test("each model keeps its own slowest, in any order of arrival", () => {
  const { offer, kept } = start();
  for (let at = 0; at < 100; at++) {
    offer("slow", 1000 + at);
    offer("fast", (at * 37) % 100);
  }
  assert.deepEqual(kept("fast"), [99, 98, 97, 96, 95, 94, 93, 92, 91, 90]);
  assert.deepEqual([kept("").length, kept("")[0]], [2 * KEPT_PER_PERIOD, 1099]);
});

test("a bad period hides no later one, and ages out with or without traffic", () => {
  const { clock, offer, kept } = start();
  for (let at = 0; at < KEPT_PER_PERIOD; at++) offer("m", 1000);
  clock.advanceUs(PERIOD_US - 1);
  offer("m", 1);
  clock.advanceUs(1);
  offer("m", 2);
  clock.advanceUs(KEPT_FOR_US - PERIOD_US - 1);
  assert.deepEqual(kept("m").slice(KEPT_PER_PERIOD - 1), [1000, 2]);
  clock.advanceUs(1);
  assert.deepEqual(kept("m"), [2]);
});

test("names that clients make up push no model out, and real models are bounded", () => {
  const { slow, offer, kept } = start();
  offer("m", 1);
  for (let at = 0; at < 2 * MAX_MODELS; at++) offer(`made-up-${at}`, at, false);
  assert.deepEqual([kept("m"), kept("").length], [[1], KEPT_PER_PERIOD + 1]);
  assert.equal(slow.find("m-1")[0].model, "m");
  for (let at = 0; at < 2 * MAX_MODELS; at++) offer(`real-${at}`, 1);
  assert.equal(kept("").length, MAX_MODELS);
});
