import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { Watchdog } from "./watchdog.ts";

function rig() {
  const clock = new FakeClock();
  const reportsUs = [];
  const watchdog = new Watchdog(clock, 100, () => reportsUs.push(watchdog.ageUs));
  return { clock, reportsUs, watchdog };
}

test("each execution has the whole limit, is reported once, and sets no timer of its own", () => {
  const { clock, reportsUs, watchdog } = rig();
  for (let execution = 0; execution < 5; execution++) {
    watchdog.start();
    clock.advanceUs(99);
    assert.deepEqual([reportsUs, clock.pendingTimers], [[], 1]);
  }
  clock.advanceUs(1);
  clock.advanceUs(1000);
  assert.deepEqual([reportsUs, watchdog.ageUs], [[100], 1100]);
  watchdog.stop();
  assert.deepEqual([watchdog.ageUs, clock.pendingTimers], [0, 0]);
});

test("paused time does not count", () => {
  const { clock, reportsUs, watchdog } = rig();
  watchdog.start();
  clock.advanceUs(60);
  watchdog.setPaused(true);
  clock.advanceUs(1000);
  assert.equal(watchdog.ageUs, 60);
  watchdog.setPaused(false);
  clock.advanceUs(39);
  assert.deepEqual(reportsUs, []);
  clock.advanceUs(1);
  assert.deepEqual(reportsUs, [100]);
});
