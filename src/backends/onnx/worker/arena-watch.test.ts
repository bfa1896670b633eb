import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../../../base/testing/fake-clock.ts";
import { ArenaWatch, CHECK_EVERY_US, CHECKS_WHILE_BUSY, TRIM_FROM_BYTES } from "./arena-watch.ts";

function watched() {
  const clock = new FakeClock();
  const arena = { bytes: 0, kept: 0, trims: 0, isRunning: false };
  const trim = () => Object.assign(arena, { bytes: 0, trims: arena.trims + 1 });
  const watch = new ArenaWatch(
    clock,
    () => arena.bytes + arena.kept,
    trim,
    () => arena.isRunning,
  );
  return { clock, arena, watch };
}

test("a pause trims what is worth it, and memory that a trim cannot free causes no second one", () => {
  const { clock, arena, watch } = watched();
  for (const [grown, trims] of [
    [{ bytes: TRIM_FROM_BYTES - 1 }, 0],
    [{ bytes: TRIM_FROM_BYTES }, 1],
    [{ kept: TRIM_FROM_BYTES }, 2],
    [{}, 2],
  ]) {
    Object.assign(arena, grown);
    watch.ran();
    clock.advanceUs(CHECK_EVERY_US);
    assert.deepEqual([arena.trims, clock.pendingTimers], [trims, 0]);
  }
});

test("what a long run holds during a trim is given back after its end", () => {
  const { clock, arena, watch } = watched();
  Object.assign(arena, { kept: TRIM_FROM_BYTES, isRunning: true });
  watch.ran();
  for (let check = 0; check < CHECKS_WHILE_BUSY; check++) clock.advanceUs(CHECK_EVERY_US);
  assert.equal(arena.trims, 1);
  Object.assign(arena, { kept: 0, bytes: TRIM_FROM_BYTES, isRunning: false });
  clock.advanceUs(CHECK_EVERY_US);
  assert.deepEqual([arena.bytes, clock.pendingTimers], [0, 0]);
});

test("traffic that never pauses delays a trim, but does not prevent it", () => {
  const { clock, arena, watch } = watched();
  arena.bytes = TRIM_FROM_BYTES;
  watch.ran();
  for (let check = 0; check < CHECKS_WHILE_BUSY; check++) {
    assert.equal(arena.trims, 0);
    watch.ran();
    clock.advanceUs(CHECK_EVERY_US);
  }
  assert.equal(arena.trims, 1);
});
