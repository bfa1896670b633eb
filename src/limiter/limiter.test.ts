import assert from "node:assert/strict";
import { test } from "node:test";
import { RateLimiter } from "./limiter.ts";

/** An instance with a number of batches to run. */
class Runner {
  batches = 0;
  ran = 0;
  called = false;

  constructor(limiter, counts, { priority = 1, deviceId = 0, global = false } = {}) {
    const resources = Object.entries(counts).map(([name, count]) => ({ name, count, global }));
    this.entry = limiter.join({ resources, deviceId, priority }, this);
  }

  hasWork = () => this.batches > 0;
  servesCaller = () => this.called;
  granted() {
    this.batches -= 1;
    this.ran += 1;
  }

  /** Whether it runs at once. */
  ask(batches = 1) {
    this.batches += batches;
    this.entry.request();
    return this.entry.isHolding;
  }
}

const supply = (count, device = undefined) => ({ name: "R", count, device });

test("an instance gets all its resources or none, and blocks nobody who needs others", () => {
  const limiter = new RateLimiter([]);
  const [holder, both, other] = [{ R: 1 }, { R: 1, S: 1 }, { S: 1 }].map((each) => new Runner(limiter, each));
  assert.deepEqual([holder.ask(), both.ask(), other.ask()], [true, false, true]);
  holder.entry.release();
  assert.equal(both.ran, 0);
  other.entry.release();
  assert.equal(both.ran, 1);
});

test("small demands do not starve a large one", () => {
  const limiter = new RateLimiter([]);
  const [first, second, large] = [1, 1, 2].map((R) => new Runner(limiter, { R }));
  assert.deepEqual([first.ask(9), second.ask(9), large.ask()], [true, true, false]);
  first.entry.release();
  second.entry.release();
  assert.deepEqual([first.ran, second.ran, large.ran], [1, 1, 1]);
});

test("priority is a share of the turns, and idling saves none up", () => {
  const limiter = new RateLimiter([]);
  const runners = [1, 3].map((priority) => new Runner(limiter, { R: 1 }, { priority }));
  const [often, seldom] = runners;
  const runTurns = (count) => {
    for (let turn = 0; turn < count; turn++) runners.find(({ entry }) => entry.isHolding).entry.release();
  };
  often.ask(1000);
  runTurns(99);
  seldom.ask(1000);
  runTurns(40);
  assert.deepEqual([often.ran, seldom.ran], [100 + 29, 1 + 10]); // A newcomer goes next, then 1 in 4.
});

test("without a flag, the supply is the largest demand of the instances that are there", () => {
  const limiter = new RateLimiter([]);
  const [first, second] = [1, 1].map((R) => new Runner(limiter, { R }));
  assert.deepEqual([first.ask(), second.ask(2)], [true, false]);
  const large = new Runner(limiter, { R: 2 });
  assert.equal(second.ran, 1);
  large.entry[Symbol.dispose]();
  second.entry.release();
  assert.equal(second.ran, 1);
});

test("each device has a supply of its own, unless the resource is global", () => {
  const limiter = new RateLimiter([supply(1), supply(2, 1)]);
  const runs = (counts, options) => new Runner(limiter, counts, options).ask();
  assert.deepEqual(
    [0, 0, 1, 1, 1].map((deviceId) => runs({ R: 1 }, { deviceId })),
    [true, false, true, true, false],
  );
  assert.deepEqual(
    [0, 1].map((deviceId) => runs({ G: 1 }, { deviceId, global: true })),
    [true, false],
  );
  assert.throws(() => runs({ G: 1 }), /both global and device-specific/);
});

test("a demand that can never be met is refused, and takes nothing", () => {
  const limiter = new RateLimiter([supply(1)]);
  assert.throws(() => new Runner(limiter, { S: 1, R: 2 }), /limited to 1 .* Raise --rate-limit-resource/);
  assert.ok(limiter.isEmpty);
});

test("a caller lends to a model that is called, ahead of those that wait, and to no other", () => {
  const limiter = new RateLimiter([]);
  const [caller, bystander, callee] = [1, 1, 1].map((R) => new Runner(limiter, { R }));
  caller.ask();
  const loan = caller.entry.lend();
  callee.called = true;
  assert.deepEqual([bystander.ask(), callee.ask(2)], [false, true]);
  caller.entry.release(); // It has died, and its loan with it.
  loan[Symbol.dispose]();
  assert.equal(bystander.ran, 0);
  callee.entry.release();
  assert.deepEqual([bystander.ran, callee.ran], [1, 1]);
});

test("a seat that leaves gives back what it holds, and cannot be used again", () => {
  const limiter = new RateLimiter([]);
  const [holder, gone, next] = [1, 1, 1].map((R) => new Runner(limiter, { R }));
  for (const runner of [holder, gone, next]) runner.ask();
  for (const { entry } of [gone, holder, holder]) entry[Symbol.dispose]();
  assert.deepEqual([gone.ran, next.ran], [0, 1]);
  assert.throws(() => holder.entry.release(), /after the entry had gone/);
  next.entry[Symbol.dispose]();
  assert.ok(limiter.isEmpty);
});
