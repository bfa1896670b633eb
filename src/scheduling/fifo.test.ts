import assert from "node:assert/strict";
import { test } from "node:test";
import { X_TO_Y } from "../config/testing/configs.ts";
import { outcomes } from "./testing/calls.ts";
import { DIED, Host } from "./testing/host.ts";

const PLAIN = `${X_TO_Y} max_batch_size: 8`;

test("without a batcher, calls run singly in order of arrival, whatever their priority or timeout", async () => {
  const host = await Host.start(PLAIN);
  for (const x of [1, 2, 3]) host.send(x, { priority: 4 - x, timeoutUs: 1 });
  host.clock.advanceUs(1000);
  host.finishAll();
  assert.deepEqual(host.batches, [[1], [2], [3]]);
  host.assertNothingLeft();
});

test("only a scheduler that can neither batch nor reorder sends ahead", async () => {
  const sendsAhead = async (text) => (await Host.start(X_TO_Y + text)).scheduler.sendsAhead;
  assert.equal(await sendsAhead("max_batch_size: 8"), true);
  assert.equal(await sendsAhead("max_batch_size: 1 dynamic_batching {}"), true);
  assert.equal(await sendsAhead("max_batch_size: 2 dynamic_batching {}"), false);
  assert.equal(await sendsAhead("dynamic_batching { priority_levels: 2 default_priority_level: 1 }"), false);
  assert.equal(await sendsAhead("dynamic_batching { default_queue_policy { max_queue_size: 1 } }"), false);
  assert.equal(await sendsAhead("sequence_batching {}"), false);
});

test("a full queue refuses the newcomer and names the flag", async () => {
  const host = await Host.start(PLAIN, { maxQueuedCalls: 2 });
  for (const x of [1, 2, 3]) host.send(x);
  assert.throws(() => host.send(4), {
    code: "UNAVAILABLE",
    message: /^Exceeds maximum queue size.*--max-queued-requests/,
  });
  host.finish();
  host.send(5);
  host.finishAll();
  assert.deepEqual(host.batches, [[1], [2], [3], [5]]);
});

test("a call cancelled in the queue ends at once and never runs", async () => {
  const host = await Host.start(PLAIN);
  const clients = [1, 2, 3].map((x) => host.send(x));
  clients[1].call.cancel();
  assert.deepEqual(outcomes(clients), [undefined, "CANCELLED", undefined]);
  host.finishAll();
  assert.deepEqual(host.batches, [[1], [3]]);
});

test("a call that a dead worker never started goes first, unless it was cancelled", async () => {
  const host = await Host.start(PLAIN, { instances: 2, maxQueuedCalls: 1 });
  const clients = [1, 2, 3].map((x) => host.send(x));
  clients[1].call.cancel();
  for (const instance of host.instances) host.kill(instance, { started: false });
  host.addInstance();
  host.finishAll();
  assert.deepEqual(host.batches, [[1], [2], [1], [3]]);
  assert.deepEqual(outcomes(clients), ["OK", "CANCELLED", "OK"]);
});

test("failAll ends what waits, and spares a call that is sent in answer", async () => {
  const host = await Host.start(PLAIN, { instances: 0 });
  host.send(1).onEnd = () => host.send(3);
  host.send(2);
  host.scheduler.failAll(DIED);
  assert.deepEqual(outcomes(host.clients), ["UNAVAILABLE", "UNAVAILABLE", undefined]);
  host.scheduler[Symbol.dispose]();
  assert.match(host.clients[2].error.message, /model 'm' was unloaded/);
  host.assertNothingLeft();
});

test("rescheduling is refused with the setting that allows it", async () => {
  const host = await Host.start(PLAIN);
  const { call } = host.send(1);
  assert.throws(() => host.scheduler.reschedule(call), /RELEASE_RESCHEDULE.*iterative_sequence: true/);
});
