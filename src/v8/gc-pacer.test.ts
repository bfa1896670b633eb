import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as turn } from "node:timers/promises";
import { cachedDataVersionTag } from "node:v8";
import { FakeClock } from "../base/testing/fake-clock.ts";
import {
  BURST_BYTES,
  GcPacer,
  QUIET_US,
  shrinkHeap,
  YOUNG_AFTER_BYTES,
  YOUNG_AFTER_REQUESTS,
} from "./gc-pacer.ts";

function rig() {
  const clock = new FakeClock();
  const done = [];
  const heap = { keepFreed() {}, collectYoung: () => done.push("young"), afterBurst: () => done.push("all") };
  return { clock, done, gcPacer: new GcPacer(clock, heap) };
}

test("a young collection follows enough released bytes, and twice what is still held", async () => {
  const { gcPacer, done } = rig();
  gcPacer.released(YOUNG_AFTER_BYTES - 1, 0);
  gcPacer.released(1, YOUNG_AFTER_BYTES);
  await turn();
  assert.deepEqual(done, []);
  gcPacer.released(1, YOUNG_AFTER_BYTES / 2);
  await turn();
  assert.deepEqual(done, ["young"]);
});

test("a young collection also follows enough small requests, at a moment when none is under way", async () => {
  const { gcPacer, done } = rig();
  for (let each = 1; each < YOUNG_AFTER_REQUESTS; each++) gcPacer.released(100, 0);
  gcPacer.released(0, 0);
  gcPacer.released(100, 100);
  await turn();
  assert.deepEqual(done, []);
  gcPacer.released(100, 0);
  await turn();
  assert.deepEqual(done, ["young"]);
});

test("the heap is cleaned up once, when a burst is over", () => {
  const { clock, gcPacer, done } = rig();
  gcPacer.released(BURST_BYTES, 0);
  gcPacer.released(BURST_BYTES, 0);
  clock.advanceUs(QUIET_US);
  assert.deepEqual(done, []);
  clock.advanceUs(QUIET_US);
  assert.deepEqual(done, ["all"]);
  assert.equal(clock.pendingTimers, 0);
});

test("once disposed, it keeps no timer", () => {
  const { clock, gcPacer } = rig();
  gcPacer.released(BURST_BYTES, 0);
  gcPacer[Symbol.dispose]();
  gcPacer.released(BURST_BYTES, 0);
  assert.equal(clock.pendingTimers, 0);
});

test("a burst that leaves no large buffers is not followed by a full collection", async () => {
  const clock = new FakeClock();
  const gcPacer = new GcPacer(clock);
  shrinkHeap(); // So that V8 has none of its own under way.
  // Only a full collection clears a weak reference to a symbol.
  const witness = new WeakRef(Symbol());
  gcPacer.released(BURST_BYTES, 0);
  await turn();
  clock.advanceUs(QUIET_US);
  assert.notEqual(witness.deref(), undefined);
});

test("the real heap frees a released buffer, and leaves no gc() in other contexts", async () => {
  const clock = new FakeClock();
  const buffer = new WeakRef(Buffer.alloc(BURST_BYTES));
  new GcPacer(clock).released(BURST_BYTES, 0);
  await turn();
  clock.advanceUs(QUIET_US);
  assert.equal(buffer.deref(), undefined);
  assert.equal((await import("node:vm")).runInNewContext("typeof gc"), "undefined");
});

test("an unload brings one full collection forward, and no later one", { timeout: 60_000 }, async (t) => {
  // The tag is a hash of the flags that V8 has accepted.
  const usual = cachedDataVersionTag();
  const gcPacer = new GcPacer(new FakeClock());
  for (let round = 0; round < 2; round++) {
    gcPacer.unloaded();
    assert.notEqual(cachedDataVersionTag(), usual);
    while (cachedDataVersionTag() !== usual) {
      t.signal.throwIfAborted();
      shrinkHeap();
      await turn();
    }
  }
});

test("young collections do not end the wait for a full one", async () => {
  const usual = cachedDataVersionTag();
  const gcPacer = new GcPacer(new FakeClock());
  shrinkHeap();
  const witness = new WeakRef(Symbol());
  await turn();
  gcPacer.unloaded();
  for (let round = 0; round < 5; round++) {
    gcPacer.released(YOUNG_AFTER_BYTES, 0);
    await turn();
  }
  // V8 is free to run a full collection meanwhile.
  assert.ok(cachedDataVersionTag() !== usual || witness.deref() === undefined);
});
