import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { FakeClock } from "../../../base/testing/fake-clock.ts";
import { MAX_STEP_TOKENS, Scheduler } from "./scheduler.ts";

const nextToken = (tokens) => tokens.reduce((hash, token) => (hash * 31 + token + 1) % 9973, 7) % 5;
const run = (token, length) => Array(length).fill(token);

/** Keeps llama.cpp's rules. Its "logits" are the next token, which depends on every cell of the sequence. */
class Memory {
  steps = [];

  constructor(sequences, capacity, canRewind) {
    Object.assign(this, { sequences, capacity, canRewind });
    this.cells = Array.from({ length: sequences }, () => []);
  }

  canResume() {
    return true;
  }

  truncate(sequence, length) {
    assert.ok(this.canRewind || length === 0);
    this.cells[sequence].length = length;
  }

  copy(from, to, length) {
    assert.equal(this.cells[to].length, 0);
    assert.ok(this.canRewind || length === this.cells[from].length);
    this.cells[to] = this.cells[from].slice(0, length);
  }

  get used() {
    return new Set(this.cells.flat()).size;
  }

  decode(rows) {
    const counts = rows.map(({ tokens }) => tokens.length);
    assert.ok(counts.length > 0 && !counts.includes(0));
    assert.ok(counts.reduce((a, b) => a + b) <= MAX_STEP_TOKENS);
    this.steps.push(counts);
    const logits = rows.map(({ sequence, position, tokens, wantsLogits }) => {
      const cells = this.cells[sequence];
      assert.equal(position, cells.length);
      cells.push(...tokens.map((token) => ({ token })));
      return wantsLogits ? [nextToken(cells.map(({ token }) => token))] : undefined;
    });
    assert.ok(this.used <= this.capacity);
    return logits;
  }
}

function task(prompt, count) {
  return {
    tokens: [...prompt],
    maxLength: prompt.length + count,
    paused: false,
    computedTokens: 0,
    get done() {
      return this.tokens.length === this.maxLength;
    },
    advance([token]) {
      assert.ok(!this.paused);
      this.tokens.push(token);
      return !this.done;
    },
  };
}

function start({ slots = 4, capacity = 4096, canRewind = true, sequences = slots }) {
  const memory = new Memory(sequences, capacity, canRewind);
  const scheduler = new Scheduler(memory, { slots, kvCacheTokens: capacity }, new FakeClock());
  const finish = () => {
    while (scheduler.hasWork) scheduler.step();
  };
  return { memory, scheduler, finish };
}

test("whatever joins, pauses and leaves, each request ends with its own answer inside the cache", () => {
  const prompt = fc
    .array(fc.tuple(fc.nat(1), fc.constantFrom(1, 20, 45)), { minLength: 1, maxLength: 4 })
    .map((runs) => runs.flatMap(([token, length]) => run(token, length)));
  const action = fc.oneof(
    { arbitrary: fc.record({ prompt, count: fc.constantFrom(1, 5, 400) }), weight: 2 },
    fc.record({ toggle: fc.nat() }),
    fc.record({ cancel: fc.nat() }),
    fc.record({ steps: fc.constantFrom(1, 3, 300) }),
  );
  const setup = fc.record({
    slots: fc.integer({ min: 1, max: 4 }),
    sequences: fc.constantFrom(4, 8),
    capacity: fc.constantFrom(600, 700, 1000),
    canRewind: fc.boolean(),
  });
  let preemptions = 0;
  const property = fc.property(
    setup,
    fc.array(action, { maxLength: 30, size: "max" }),
    (options, actions) => {
      const { memory, scheduler, finish } = start(options);
      const prompts = new Map();
      for (const { prompt, count, toggle, cancel, steps } of actions) {
        const chosen = [...prompts.keys()][(toggle ?? cancel) % prompts.size];
        if (prompt) {
          const [added, wasIdle] = [task(prompt, count), !scheduler.hasWork];
          if (scheduler.add(added)) prompts.set(added, prompt);
          else assert.ok(!wasIdle, "only work that will end may keep a request out");
        } else if (steps) for (let step = 0; step < steps && scheduler.hasWork; step++) scheduler.step();
        else if (chosen && toggle !== undefined) chosen.paused = !chosen.paused;
        else if (prompts.delete(chosen)) scheduler.remove(chosen);
        assert.equal(scheduler.cache.usedCells, memory.used);
      }
      finish();
      for (const each of prompts.keys()) assert.ok(each.done || each.paused, "a paused one held up another");
      for (const each of prompts.keys()) each.paused = false;
      finish();
      for (const [{ tokens, maxLength }, prompt] of prompts) {
        const alone = [...prompt];
        while (alone.length < maxLength) alone.push(nextToken(alone));
        assert.deepEqual(tokens, alone);
      }
      assert.equal(scheduler.cache.busyCells, 0);
      preemptions += scheduler.preemptions;
    },
  );
  fc.assert(property, { numRuns: 100 });
  assert.ok(preemptions > 0);
});

for (const canRewind of [true, false]) {
  test(`a common start is computed once, together or in a later turn (${canRewind ? "attention" : "recurrent"})`, () => {
    const { scheduler, finish } = start({ canRewind });
    const tasks = [1, 2, 3, 4].map((token) => task([...run(0, 400), ...run(token, 10)], 3));
    for (const each of tasks) assert.ok(scheduler.add(each));
    finish();
    assert.deepEqual(
      tasks.map((each) => each.computedTokens),
      [412, 12, 12, 12],
    );
    const next = task([...tasks[2].tokens, 1, 1], 1);
    scheduler.add(next);
    finish();
    assert.equal(next.computedTokens, 3);
  });
}

test("an answer gets a token in every step of a long prompt, and a short prompt overtakes that", () => {
  const { memory, scheduler } = start({});
  const [flowing, long, short] = [task([1], 100), task(run(2, 3000), 1), task(run(3, 10), 1)];
  for (const each of [flowing, long, short]) scheduler.add(each);
  scheduler.step();
  assert.ok(short.done);
  while (!long.done) scheduler.step();
  assert.ok(memory.steps.length > 5);
  assert.equal(flowing.tokens.length, 1 + memory.steps.length);
});

test("a request is turned away while its prompt has no room, unless it shares that", () => {
  const { scheduler, finish } = start({ capacity: 1000 });
  assert.ok(scheduler.add(task(run(1, 700), 10)));
  assert.ok(!scheduler.add(task(run(2, 700), 10)));
  assert.ok(scheduler.add(task(run(1, 700), 10)));
  finish();
  assert.ok(scheduler.add(task(run(2, 700), 10)));
});
