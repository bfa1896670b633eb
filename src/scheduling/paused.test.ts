import assert from "node:assert/strict";
import { test } from "node:test";
import { X_TO_Y } from "../config/testing/configs.ts";
import { SEQUENCE_END, SEQUENCE_START } from "../contract/inference.ts";
import { LEAST_STALL_US } from "./sequence/sequence-batcher.ts";
import { Client, outcomes, tensor } from "./testing/calls.ts";
import { Host } from "./testing/host.ts";

function send(host, fields, client, paused = false) {
  const sender = new Client({ inputs: [tensor("X", 1)], ...fields }, host.clock.nowUs(), { client });
  sender.call.setPaused(paused);
  host.scheduler.enqueue(sender.call);
  host.wake();
  return sender;
}

test("paused calls fill no queue, and their time apart counts against no timeout", async () => {
  const policy = "dynamic_batching { default_queue_policy { default_timeout_microseconds: 100 } }";
  const host = await Host.start(`${X_TO_Y} max_batch_size: 1 ${policy}`, { maxQueuedCalls: 1 });
  const paused = [1, 2, 3].map(() => send(host, {}, undefined, true));
  host.clock.advanceUs(1000);
  const running = host.send(1);
  for (const { call } of paused) call.setPaused(false);
  host.clock.advanceUs(99);
  host.finishAll();
  assert.deepEqual(outcomes([running, ...paused]), ["OK", "OK", "OK", "OK"]);
});

for (const hasPausedCall of [false, true]) {
  test(`a stalled client ${hasPausedCall ? "with a paused call" : "that is not read"} keeps its slot until another wants it`, async () => {
    const host = await Host.start(
      `${X_TO_Y} max_batch_size: 1 sequence_batching { max_sequence_idle_microseconds: 1000000 }`,
    );
    const now = { get: () => host.clock.nowUs() };
    const stalled = Object.defineProperties({ countSequence() {} }, { unreadUs: now, stalledUs: now });
    const whole = SEQUENCE_START | SEQUENCE_END;
    send(host, { sequenceId: 1n, flags: SEQUENCE_START }, stalled);
    host.finish();
    const next = hasPausedCall && send(host, { sequenceId: 1n }, stalled, true);
    send(host, { sequenceId: 2n, flags: whole }, stalled);
    host.clock.advanceUs(2 * LEAST_STALL_US);
    assert.ok(host.scheduler.isOpen(1n));
    const other = send(host, { sequenceId: 3n, flags: whole }, undefined);
    host.clock.advanceUs(1_000_000);
    host.finishAll();
    assert.deepEqual([host.scheduler.isOpen(1n), other.outcome], [false, "OK"]);
    if (next) assert.match(next.error.message, /lost its slot/);
  });
}
