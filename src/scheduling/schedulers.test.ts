import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { StatusError } from "../base/status.ts";
import { X_TO_Y } from "../config/testing/configs.ts";
import { DIED, Host, xOf } from "./testing/host.ts";

const STATE = 'state { input_name: "S" output_name: "Y" data_type: TYPE_INT32 dims: 1 }';
const OLDEST = "max_candidate_sequences: 3 preferred_batch_size: 2 max_queue_delay_microseconds: 40";
const SCHEDULERS = {
  "no batcher": "",
  "a batcher with priorities": `dynamic_batching {
    preferred_batch_size: 2 max_queue_delay_microseconds: 40 priority_levels: 3 default_priority_level: 2
    default_queue_policy { default_timeout_microseconds: 90 allow_timeout_override: true }
    priority_queue_policy { key: 1 value { timeout_action: DELAY default_timeout_microseconds: 30 max_queue_size: 2 } }
  }`,
  "an ordered batcher": "dynamic_batching { preserve_ordering: true max_queue_delay_microseconds: 40 }",
  "direct sequences": `sequence_batching { max_sequence_idle_microseconds: 150
    direct { minimum_slot_utilization: 0.6 max_queue_delay_microseconds: 40 } }`,
  "oldest sequences with state": `sequence_batching { max_sequence_idle_microseconds: 150
    oldest { ${OLDEST} preserve_ordering: true } ${STATE} }`,
  "direct iterative sequences": "sequence_batching { iterative_sequence: true }",
  "oldest iterative sequences": `sequence_batching { iterative_sequence: true oldest { ${OLDEST} } }`,
};

const MAX_ROWS = 3;
const WEIGHTS = { send: 8, wait: 2, finish: 3, executed: 2, answer: 2, reschedule: 2, cancel: 2, pause: 4 };
const RARE = ["kill", "killUnstarted", "add", "drain", "failAll"];

const move = fc.record({
  kind: fc.constantFrom(
    ...Object.entries(WEIGHTS).flatMap(([kind, times]) => Array(times).fill(kind)),
    ...RARE,
  ),
  pick: fc.nat(99),
  /** A second move, made from inside the final response of a call that this one sends. */
  reaction: fc.constantFrom(undefined, undefined, "send", "cancel", "failAll"),
  fields: fc.record({
    sequenceId: fc.constantFrom(undefined, 1n, 2n, 3n, 4n, "1"),
    flags: fc.constantFrom(0, 0, 1, 1, 2, 3),
    priority: fc.nat(4),
    timeoutUs: fc.constantFrom(0, 20, 200),
    shape: fc.constantFrom([1, 1], [1, 1], [1, 1], [1, 2], [2, 1]),
  }),
});

/** Makes arbitrary moves on a host, each only where a real model could. */
class Player {
  /** Batches whose `execute` has returned, but whose calls have not been answered. */
  owed = [];
  drains = [];
  sent = 0;

  constructor(host, iterative) {
    this.host = host;
    this.iterative = iterative;
  }

  play({ kind, pick, reaction, fields }) {
    const { host } = this;
    const choose = (items) => items[pick % items.length];
    const instance = choose(host.instances);
    const busy = choose(host.instances.filter(({ batch }) => batch));
    const moves = {
      send: () => this.send(fields, () => reaction && this.play({ kind: reaction, pick, fields })),
      wait: () => host.clock.advanceUs(pick),
      finish: () => busy && host.finish(busy),
      executed: () => busy && this.owed.push(host.executed(busy)),
      answer: () => host.respond(this.owed.shift() ?? []),
      reschedule: () => busy && this.iterative && this.reschedule(busy),
      cancel: () => choose(host.clients.filter(({ ended }) => !ended))?.call.cancel(),
      pause: () => {
        const call = choose(host.clients.filter(({ ended }) => !ended))?.call;
        call?.setPaused(!call.paused);
      },
      kill: () => instance && host.kill(instance),
      killUnstarted: () => instance && host.kill(instance, { started: false }),
      add: () => host.addInstance(),
      drain: () => instance && this.drains.push(host.scheduler.drainInstance(instance)),
      failAll: () => host.scheduler.failAll(DIED),
    };
    moves[kind]();
    for (const { batch = [] } of host.instances) {
      assert.ok(batch.reduce((rows, call) => rows + (call.batchSize || 1), 0) <= MAX_ROWS);
      assert.ok(new Set(batch.map(({ request }) => request.inputs[0].shape[1])).size <= 1);
    }
  }

  send(fields, onEnd) {
    try {
      this.host.send(++this.sent, fields).onEnd = onEnd;
    } catch (refusal) {
      if (!(refusal instanceof StatusError)) throw refusal;
    }
  }

  reschedule(instance) {
    const [first, ...others] = instance.batch;
    this.host.scheduler.reschedule(first);
    this.host.respond(others);
    this.host.executed(instance);
  }

  /** Lets the model work and time pass, with no help from `failAll`. */
  runOut() {
    const { host } = this;
    host.addInstance();
    for (const { call } of host.clients) call.setPaused(false);
    for (const batch of this.owed) host.respond(batch);
    for (let round = 0; round <= 2 * this.sent; round++) {
      host.finishAll();
      host.clock.advanceUs(1000);
    }
  }
}

for (const [name, settings] of Object.entries(SCHEDULERS)) {
  test(`with ${name}, whatever happens, each call ends once with its own answer and nothing is left`, async () => {
    const property = fc.asyncProperty(fc.array(move, { maxLength: 60, size: "max" }), async (moves) => {
      const text = `${X_TO_Y} max_batch_size: ${MAX_ROWS} ${settings}`;
      const host = await Host.start(text, { instances: 2, maxQueuedCalls: 8 });
      const player = new Player(host, settings.includes("iterative"));
      for (const next of moves) player.play(next);
      player.runOut();
      host.assertNothingLeft();
      for (const { call, values, error } of host.clients) {
        assert.deepEqual(values, error ? [] : [{ Y: xOf(call) }]);
      }
      await Promise.all(player.drains);
    });
    await fc.assert(property, { seed: 1, numRuns: 150 });
  });
}
