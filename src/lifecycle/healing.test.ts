import assert from "node:assert/strict";
import { test } from "node:test";
import { SEQUENCE_START } from "../contract/inference.ts";
import { Rig, STATEFUL } from "./testing/rig.ts";

const TICK_SECS = 1 / 1024;
const reasons = async (rig) => (await rig.lifecycle.index()).map(({ reason }) => reason);

async function assertReplacedAfter(rig, seconds) {
  rig.live()[0].crash();
  if (seconds > 0) {
    await rig.pass(seconds - TICK_SECS);
    assert.equal(rig.live().length, 0, `replaced before ${seconds} s`);
  }
  await rig.pass(Math.min(seconds, TICK_SECS));
  assert.equal(rig.live().length, 1, `not replaced after ${seconds} s`);
}

test("the back-off doubles up to 30 s, and an instance that lasts 10 s resets it", async (t) => {
  const rig = await Rig.start(t, { models: { m: {} } });
  for (const seconds of [0, 0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]) await assertReplacedAfter(rig, seconds);
  await rig.pass(10 - TICK_SECS);
  await assertReplacedAfter(rig, 30);
  await rig.pass(10);
  await assertReplacedAfter(rig, 0);
});

test("requests wait for a replacement, until the third death in a row", async (t) => {
  const rig = await Rig.start(t, { models: { m: {} } });
  for (let death = 1; death <= 3; death++) {
    const [running, queued] = [rig.send("m"), rig.send("m")];
    rig.live()[0].crash();
    assert.match(running.error.message, /crashed/);
    assert.equal(await rig.lifecycle.allReady(), false);
    assert.equal(queued.ended, death === 3);
    if (death === 3) assert.throws(() => rig.send("m"), { code: "UNAVAILABLE", message: /keep failing/ });
    await rig.pass(1);
    assert.equal(queued.answer, death === 3 ? undefined : 1);
  }
  assert.equal(await rig.ask("m"), 1);
});

test("a replacement that cannot start fails the queue, and is tried until it can", async (t) => {
  const rig = await Rig.start(t, { models: { m: {} } });
  rig.store.write("m", { fault: "initialize" });
  rig.live()[0].crash();
  const queued = rig.send("m");
  await rig.pass(0);
  assert.match(queued.error.message, /keep failing: initialize raised/);
  rig.store.write("m", { fault: undefined });
  await rig.pass(0.25);
  assert.equal(await rig.ask("m"), 1);
});

test("an execution that outlasts despina.execute_timeout_secs costs only its own request", async (t) => {
  const config = 'parameters { key: "despina.execute_timeout_secs" value { string_value: "2" } }';
  const rig = await Rig.start(t, { models: { m: { config } } });
  const [hung, queued] = [rig.send("m"), rig.send("m")];
  await rig.pass(2 - TICK_SECS, /execute/);
  assert.equal(hung.ended, false);
  await rig.pass(TICK_SECS, /execute/);
  assert.match(hung.error.message, /within its timeout of 2 s/);
  assert.match(rig.log.lines.join("\n"), /is killed\nin execute/);
  await rig.pass(0);
  assert.equal(queued.answer, 1);
});

test("a replacement from changed files is reported, and the next load replaces every instance", async (t) => {
  const rig = await Rig.start(t, { models: { m: { count: 2 } } });
  rig.live()[0].crash();
  await rig.pass(1);
  assert.deepEqual(await reasons(rig), [""]);

  rig.store.write("m", { revision: 2 });
  rig.live()[0].crash();
  await rig.pass(1);
  assert.match((await reasons(rig))[0], /restarted from files that have changed since the load/);
  assert.match(rig.log.lines.at(-1), /^warn: .* Load the model again/);

  const mixed = rig.live();
  await rig.reload("m", { revision: 1 });
  assert.ok(mixed.every(({ finalized }) => finalized));
  assert.deepEqual(await reasons(rig), [""]);
});

test("a poll repairs such a model even if its files are back as they were", async (t) => {
  const rig = await Rig.start(t, { models: { m: {} }, controlMode: "poll" });
  rig.store.write("m", { revision: 2 });
  rig.live()[0].crash();
  await rig.pass(0);
  rig.store.write("m", { revision: 1 });
  for (let poll = 0; poll < 3; poll++) await rig.pass(1);
  assert.deepEqual(await reasons(rig), [""]);
  assert.equal(rig.instances.length, 3);
});

test("a resize that leaves no instance to serve fails the queue", async (t) => {
  const rig = await Rig.start(t, { models: { m: {} } });
  const [running, queued] = [rig.send("m"), rig.send("m")];
  rig.store.write("m", { group: "passive: true" });
  void rig.lifecycle.load("m", {});
  await rig.pass(0, /execute/);
  await rig.pass(0);
  assert.equal(running.answer, 1);
  assert.match(queued.error.message, /only passive instances/);
});

test("a model may call itself only if another instance can take the call", async (t) => {
  const rig = await Rig.start(t, { models: { one: {}, two: { count: 2 } } });
  const sent = [rig.send("one", { calls: "one" }), rig.send("two", { calls: "two" })];
  await rig.pass(0);
  await rig.pass(0.1);
  assert.ok(sent.every(({ answer }) => answer === 1));
  assert.match(rig.live("one")[0].callError.message, /would wait for ever/);
  assert.ok(rig.live("two").every(({ callError }) => !callError));
});

test("a call whose sequence binds it to its caller's instance fails, although a sibling is free", async (t) => {
  const rig = await Rig.start(t, { models: { m: { count: 2, config: STATEFUL } } });
  const sent = rig.send("m", { calls: "m", sequenceId: 1n, flags: SEQUENCE_START });
  await rig.pass(0);
  await rig.pass(0.1);
  assert.equal(sent.answer, 1);
  assert.ok(rig.live().some(({ callError }) => callError));
});
