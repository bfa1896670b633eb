import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../../../base/testing/fake-clock.ts";
import { LEAST_REUSED_BYTES, MOST_REUSED_BYTES, NativeHeap, TRIM_AFTER_US } from "./native-heap.ts";

function rig() {
  const clock = new FakeClock();
  const malloc = {
    reused: 0,
    trims: 0,
    reuseBlocksBelow: (bytes) => Object.assign(malloc, { reused: bytes }),
    trimHeap: () => malloc.trims++,
  };
  return { clock, malloc, heap: new NativeHeap(clock, () => malloc) };
}

test("runs reuse their memory again once the last of several loads has ended", () => {
  const { malloc, heap } = rig();
  const [first, second] = [heap.returnFreed(), heap.returnFreed()];
  first[Symbol.dispose]();
  assert.equal(malloc.reused, LEAST_REUSED_BYTES);
  second[Symbol.dispose]();
  assert.equal(malloc.reused, MOST_REUSED_BYTES);
});

test("loads that never pause share their trims, and do not put them off", () => {
  const { clock, malloc, heap } = rig();
  for (let load = 0; load < 8; load++) {
    heap.returnFreed()[Symbol.dispose]();
    clock.advanceUs(TRIM_AFTER_US / 4);
  }
  assert.equal(malloc.trims, 2);
});
