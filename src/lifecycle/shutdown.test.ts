import assert from "node:assert/strict";
import { test } from "node:test";
import { observe, Rig } from "./testing/rig.ts";

const TIMEOUT_SECS = 30;
const finalized = (rig) => rig.instances.filter((each) => each.finalized).map(({ source }) => source.name);

test("an accepted request still reaches the models that it calls", async (t) => {
  const rig = await Rig.start(t, { models: { caller: {}, callee: {} } });
  const sent = rig.send("caller", { calls: "callee" });
  const shutdown = rig.shutDown();
  await rig.pass(0);
  assert.equal(sent.answer, 1);
  assert.ok(rig.instances.every(({ callError }) => !callError));
  assert.equal(shutdown.value, true);
});

for (const stage of ["execute", "finalize"]) {
  test(`a model that hangs in ${stage} is killed at the timeout, and the other is finalized`, async (t) => {
    const rig = await Rig.start(t, { models: { hung: {}, sound: {} } });
    const hung = new RegExp(`${stage} hung`);
    const sent = rig.send("hung");
    const shutdown = rig.shutDown(TIMEOUT_SECS);
    await rig.pass(0, hung);
    await rig.pass(TIMEOUT_SECS - 1, hung);
    assert.equal(shutdown.done, false);
    await rig.pass(1, hung);
    await rig.pass(0, hung);
    assert.equal(shutdown.value, false);
    assert.equal(sent.error?.code, stage === "execute" ? "UNAVAILABLE" : undefined);
    assert.deepEqual(finalized(rig), ["sound"]);
  });
}

for (const seconds of [4, 5]) {
  test(`a load under way has 5 s: after ${seconds} s it is ${seconds < 5 ? "finalized" : "killed"}`, async (t) => {
    const rig = await Rig.start(t);
    rig.store.write("m");
    const load = observe(rig.lifecycle.load("m", {}));
    await rig.pass(0, /initialize/);
    const shutdown = rig.shutDown();
    await rig.pass(0, /initialize/);
    await rig.pass(seconds);
    assert.equal(load.error?.code, seconds < 5 ? undefined : "UNAVAILABLE");
    assert.deepEqual(finalized(rig), seconds < 5 ? ["m"] : []);
    assert.equal(shutdown.value, true);
  });
}

test("a load that is stuck on its disk keeps no other model from being finalized", async (t) => {
  const rig = await Rig.start(t, { models: { sound: {} } });
  rig.store.write("stuck");
  observe(rig.lifecycle.load("stuck", {}));
  await rig.pass(0, /read/);
  const shutdown = rig.shutDown(TIMEOUT_SECS);
  for (const seconds of [0, 5, TIMEOUT_SECS, 2]) await rig.pass(seconds, /read/);
  assert.equal(shutdown.value, false);
  assert.deepEqual(finalized(rig), ["sound"]);
  assert.match(rig.log.lines.at(-1), /are killed: 'stuck'$/);
});

test("the instances of an abandoned resize end before their generation's metrics", async (t) => {
  const rig = await Rig.start(t, { models: { m: {} } });
  rig.store.write("m", { count: 3 });
  observe(rig.lifecycle.load("m", {}));
  await rig.pass(0, /initialize m_0_2/);
  rig.shutDown();
  for (const seconds of [0, 5]) await rig.pass(seconds, /m_0_2/);
  await rig.pass(0);
  assert.deepEqual(finalized(rig), ["m", "m"]);
});
