import assert from "node:assert/strict";
import { test } from "node:test";
import { SEQUENCE_END, SEQUENCE_START } from "../contract/inference.ts";
import { IDLE_SECS, LIMIT_SECS, observe, Rig, STATEFUL } from "./testing/rig.ts";

const START = { sequenceId: 1n, flags: SEQUENCE_START };
const CONTINUE = { sequenceId: 1n };
const END = { sequenceId: 1n, flags: SEQUENCE_END };

for (const stage of ["import", "initialize"]) {
  test(`a load that hangs in its ${stage} ends at the load timeout, and the old model serves on`, async (t) => {
    const rig = await Rig.start(t, { models: { m: {} } });
    const hung = new RegExp(stage);
    rig.store.write("m", { revision: 2 });
    const load = observe(rig.lifecycle.load("m", {}));
    await rig.pass(0, hung);
    await rig.pass(LIMIT_SECS - 1, hung);
    assert.equal(load.done, false);
    await rig.pass(1, hung);
    assert.match(load.error.message, /did not start within 200 s. Raise --model-load-timeout-secs/);
    assert.equal(await rig.ask("m"), 1);
  });
}

test("the server hears of a generation that has been torn down, to collect its garbage", async (t) => {
  const rig = await Rig.start(t, { models: { m: {} } });
  assert.equal(rig.teardowns, 0);
  await rig.reload("m", { revision: 2 });
  await rig.pass(0);
  assert.equal(rig.teardowns, 1);
});

test("a load is tried as often as the retry count says", async (t) => {
  const rig = await Rig.start(t, { loadRetries: 2 });
  await assert.rejects(rig.reload("m", { fault: "initialize" }), /initialize raised/);
  assert.equal(rig.instances.length, 3);
});

test("a model that loads another from initialize does not keep it from a place", async (t) => {
  const rig = await Rig.start(t, { models: { first: { loads: "second" }, second: {} }, loadConcurrency: 1 });
  assert.equal(rig.live().length, 2);
});

test("no more models start at once than there are places", async (t) => {
  const rig = await Rig.start(t, { models: { a: { loads: "b" }, b: {} }, loadConcurrency: 2 });
  for (const name of ["c", "d", "e"]) {
    rig.store.write(name);
    void rig.lifecycle.load(name, {});
  }
  await rig.pass(0, /initialize/);
  assert.equal(rig.chores.pending.length, 2);
  await rig.pass(0);
  assert.equal(rig.live().length, 5);
});

test("models that load each other from initialize fail, and do not hang", async (t) => {
  const rig = await Rig.start(t, { models: { a: { loads: "b" }, b: { loads: "c" }, c: { loads: "a" } } });
  const rows = await rig.lifecycle.index();
  assert.equal(rows.length, 3);
  for (const { reason } of rows) assert.match(reason, /by its own load: \w( -> \w){3}/);
});

test("a load that overtakes another and fails does not cancel it", async (t) => {
  const rig = await Rig.start(t, { models: { slow: {}, e: { steps: ["slow"] } }, startupModels: [] });
  const earlier = observe(rig.lifecycle.load("e", {}));
  await rig.pass(0, /initialize/);
  rig.store.write("e", { steps: ["missing"] });
  const later = observe(rig.lifecycle.load("e", {}));
  await rig.pass(0, /initialize/);
  assert.match(later.error.message, /depends on 'missing'/);
  await rig.pass(0);
  assert.ok(earlier.done && !earlier.error);
  assert.equal(await rig.ask("e"), 1);
});

test("a sequence stays on its generation, and one that starts again goes on where it started last", async (t) => {
  const rig = await Rig.start(t, { models: { m: { config: STATEFUL } } });
  await rig.ask("m", START);
  await rig.reload("m", { revision: 2 });
  assert.equal(await rig.ask("m", CONTINUE), 1);
  assert.equal(await rig.ask("m", START), 2);
  await rig.reload("m", { revision: 3 });
  assert.equal(await rig.ask("m", END), 2);
});

test("a sequence that keeps a retiring generation alive ends at the drain timeout", async (t) => {
  const rig = await Rig.start(t, { models: { m: { config: STATEFUL } } });
  await rig.ask("m", START);
  await rig.complete(rig.lifecycle.unload("m", false));
  for (let second = 0; second < LIMIT_SECS; second += IDLE_SECS / 2) {
    assert.equal(await rig.ask("m", CONTINUE), 1);
    await rig.pass(IDLE_SECS / 2);
  }
  assert.ok(rig.instances[0].finalized);
  assert.match(rig.log.lines.join("\n"), /raise --drain-timeout-secs/);
  assert.throws(() => rig.send("m", CONTINUE), { code: "NOT_FOUND" });
});

test("strict readiness counts start-up models and loads that once succeeded, until they are unloaded", async (t) => {
  const rig = await Rig.start(t, { models: { broken: { fault: "import" } } });
  const isReady = () => rig.lifecycle.allReady();
  assert.equal(await isReady(), false);
  await rig.complete(rig.lifecycle.unload("broken", false));
  await assert.rejects(rig.reload("broken"));
  assert.equal(await isReady(), true);
  await rig.reload("sound");
  await assert.rejects(rig.reload("sound", { fault: "import" }));
  assert.equal(await isReady(), true);
  rig.live()[0].crash();
  assert.equal(await isReady(), false);
});

test("an ensemble's setting that has no effect is logged once, however often it is polled", async (t) => {
  const config = 'parameters { key: "despina.execute_timeout_secs" value { string_value: "1" } }';
  const rig = await Rig.start(t, { models: { a: {}, chain: { steps: ["a"], config } }, controlMode: "poll" });
  for (let poll = 0; poll < 3; poll++) await rig.pass(1);
  assert.equal(rig.log.lines.filter((line) => /model 'chain': .* has no effect/.test(line)).length, 1);
});
