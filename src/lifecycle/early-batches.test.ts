import assert from "node:assert/strict";
import { test } from "node:test";
import { EARLY_BATCH_CALLS } from "../model/instances/dispatcher.ts";
import { Rig } from "./testing/rig.ts";

/** One call is running, and one too few for an early batch wait behind it. */
async function busyRig(t, { limited = false } = {}) {
  const rig = await Rig.start(t, { models: { m: { config: "dynamic_batching {}" } }, limited });
  const sent = Array.from({ length: EARLY_BATCH_CALLS }, () => rig.send("m"));
  const [instance] = rig.live();
  const batchSizes = () => instance.executions.map(({ batch }) => batch.length);
  return { rig, sent, instance, batchSizes };
}

test("a worker that shows it has finished gets its next batch before the server has heard so", async (t) => {
  const { rig, sent, instance, batchSizes } = await busyRig(t);
  instance.hasFinished = () => instance.executions.length === 1;
  sent.push(rig.send("m"));
  assert.deepEqual(batchSizes(), [1, 2]);
  await rig.chores.runAll();
  assert.deepEqual(new Set(sent.map(({ answer }) => answer)), new Set([1]));
});

test("a worker that is still running gets none, so that the batch can grow", async (t) => {
  const { rig, instance, batchSizes } = await busyRig(t);
  instance.hasFinished = () => false;
  rig.send("m");
  assert.deepEqual(batchSizes(), [1]);
});

test("an early batch never passes the rate limiter", async (t) => {
  const { rig, instance, batchSizes } = await busyRig(t, { limited: true });
  instance.hasFinished = () => true;
  rig.send("m");
  assert.deepEqual(batchSizes(), [1]);
});

test("an early batch that its worker never started is answered by the replacement", async (t) => {
  const { rig, sent, instance } = await busyRig(t);
  instance.hasFinished = () => instance.executions.length === 1;
  sent.push(rig.send("m"));
  instance.crash();
  await rig.pass(0);
  const [running, ...others] = sent;
  assert.match(running.error.message, /crashed/);
  assert.deepEqual(new Set(others.map(({ answer }) => answer)), new Set([1]));
});
