import assert from "node:assert/strict";
import { test } from "node:test";
import { parseShares } from "../../config/rollout.ts";
import { SEQUENCE_END, SEQUENCE_START } from "../../contract/inference.ts";
import { tensor } from "../../scheduling/testing/calls.ts";
import { gated, observe, Rig, STATEFUL } from "../testing/rig.ts";
import { unlikeness } from "./likeness.ts";
import { trafficReport } from "./report.ts";

const START = { sequenceId: 1n, flags: SEQUENCE_START };
const CONTINUE = { sequenceId: 1n };
const END = { sequenceId: 1n, flags: SEQUENCE_END };
const SHADOW_EXECUTES = /execute shadow/;

const own = (settings) =>
  Object.entries(settings)
    .map(([key, value]) => `parameters { key: "despina.${key}" value { string_value: "${value}" } }`)
    .join(" ");

/** Model `m` has versions 1 and 2. Each answers with its number, and version 2's chores are the shadow's. */
async function start(t, config, { models, ...options } = {}) {
  const all = { m: { versions: [1, 2], config }, ...models };
  const rig = await Rig.start(t, { models: all, limited: false, ...options });
  for (const instance of rig.live("m")) {
    instance.files = { ...instance.files, revision: instance.source.version };
    if (instance.source.version === 2) instance.name = "shadow";
  }
  const entry = () => rig.lifecycle.catalog.resolve("m", undefined);
  return Object.assign(rig, {
    set: (text) => rig.lifecycle.rollouts.override(entry(), parseShares(text)),
    report: () => trafficReport(entry(), rig.lifecycle.rollouts.overrides),
    outcomes: () => Object.fromEntries(Object.entries(rig.report().shadow.requests).filter(([, n]) => n > 0)),
    async answers(name, times) {
      const answers = [];
      while (answers.length < times) answers.push(await rig.ask(name));
      return answers.join("");
    },
  });
}

test("an override outlasts a changed configuration and an unload, until it is cleared", async (t) => {
  const rig = await start(t, own({ traffic: "1:50,2:50" }));
  assert.equal(await rig.answers("m", 4), "1212");
  await rig.set("1:100");
  await rig.reload("m", { config: own({ traffic: "2:100" }) });
  assert.equal(await rig.answers("m", 3), "111");
  assert.equal(rig.instances.length, 2);
  assert.match(rig.log.lines.join("\n"), /keeps the traffic '1:100' that was set through the API/);
  await assert.rejects(rig.reload("m", { versions: [2] }), /override from the API gives 100% to version 1/);

  await rig.complete(rig.lifecycle.unload("m", false));
  await rig.reload("m", { versions: [1, 2] });
  assert.deepEqual(
    rig.report().versions.map(({ percent }) => percent),
    [100, 0],
  );
  await rig.lifecycle.rollouts.clear("m");
  assert.deepEqual(
    rig.report().versions.map(({ percent }) => percent),
    [0, 100],
  );
});

test("a rollback during a load that would drop its version fails that load", async (t) => {
  const rig = await start(t, own({ traffic: "2:100" }));
  rig.store.write("m", { versions: [2, 3] });
  const load = observe(rig.lifecycle.load("m", {}));
  await rig.pass(0, /initialize/);
  await rig.set("1:100");
  await rig.pass(0);
  assert.match(load.error.message, /override from the API/);
  assert.equal(await rig.ask("m"), 1);
});

for (const name of ["m", "outer"]) {
  test(`a sequence through '${name}' stays on its version, even if it starts again`, async (t) => {
    const models = { inner: { steps: ["m"] }, outer: { steps: ["inner"] } };
    const rig = await start(t, `${STATEFUL} ${own({ traffic: "2:100" })}`, { models });
    assert.equal(await rig.ask(name, START), 2);
    await rig.set("1:100");
    for (const next of [CONTINUE, START, CONTINUE, END]) assert.equal(await rig.ask(name, next), 2);
    for (const next of [START, END]) assert.equal(await rig.ask(name, next), 1);
  });
}

test("two steps of one request take one turn, and go to one version", async (t) => {
  const rig = await start(t, own({ traffic: "1:50,2:50" }), { models: { e: { steps: ["m", "m"] } } });
  assert.equal(await rig.answers("e", 4), "1212");
  assert.deepEqual(
    rig.live("m").map(({ seen }) => seen.length),
    [4, 4],
  );
});

test("a version with no share, or a shadow, makes nothing unready", async (t) => {
  const rig = await start(t, own({ traffic: "1:90,2:10" }), { models: { e: { steps: ["m"] } } });
  const ready = () =>
    Promise.all([rig.lifecycle.allReady(), ...["m", "e"].map((name) => rig.lifecycle.isReady(name, -1))]);
  rig.live("m").find(({ name }) => name === "shadow").isReady = async () => false;
  assert.deepEqual(await ready(), [false, false, false]);
  await rig.set("1:100");
  assert.deepEqual(await ready(), [true, true, true]);
  await rig.lifecycle.rollouts.clear("m");
  await rig.reload("m", { config: own({ shadow: "2" }) });
  assert.deepEqual(await ready(), [true, true, true]);
});

test("versions are unlike if an input or a label is", async (t) => {
  const { description } = (await start(t, "")).lifecycle.catalog.serving("m", 1, undefined);
  const inputs = new Map([["X", { ...description.inputs.get("X"), datatype: "BYTES" }]]);
  assert.equal(unlikeness(description, { ...description, version: 2 }), undefined);
  assert.equal(unlikeness(description, { ...description, inputs }), "input 'X'");
  assert.equal(
    unlikeness(description, { ...description, labels: new Map([["Y", ["cat"]]]) }),
    "their labels",
  );
});

test("a shadow's answers are compared within its tolerance, and never sent", async (t) => {
  const rig = await start(t, own({ shadow: "2" }), { models: { e: { steps: ["m"] } } });
  assert.equal((await rig.answers("m", 2)) + (await rig.answers("e", 1)), "111");
  await rig.pass(0);
  assert.deepEqual(rig.outcomes(), { different: 3 });
  assert.equal(rig.report().shadow.differences[0].what, "output 'Y' moved by up to 1");
  await assert.rejects(rig.set("2:100"), /which is the shadow/);
  await rig.reload("m", { config: own({ shadow: "2", "shadow.tolerance": "1" }) });
  await rig.ask("m");
  await rig.pass(0);
  assert.deepEqual(rig.outcomes(), { same: 1, different: 3 });
});

for (const leave of ["unload", "shutdown"]) {
  test(`a shadow that hangs is bounded, and holds up no request and no ${leave}`, async (t) => {
    const rig = await start(t, `${STATEFUL} ${own({ shadow: "2", "shadow.max_requests": 1 })}`);
    for (const fields of [
      START,
      CONTINUE,
      CONTINUE,
      END,
      { sequenceId: 2n, flags: SEQUENCE_START | SEQUENCE_END },
    ]) {
      const sent = rig.send("m", fields);
      await rig.pass(0, SHADOW_EXECUTES);
      assert.equal(sent.answer, 1);
    }
    await rig.pass(60, SHADOW_EXECUTES);
    assert.deepEqual(rig.outcomes(), { failed: 1, shed: 4 });
    if (leave === "unload") void rig.lifecycle.unload("m", false);
    else rig.shutDown();
    await rig.pass(0, SHADOW_EXECUTES);
    await rig.pass(1, SHADOW_EXECUTES);
    assert.deepEqual(rig.live(), []);
    if (leave === "shutdown") assert.equal(rig.shutdown.value, true);
  });
}

test("copies are shed while live requests wait, and past the bound on bytes", async (t) => {
  const rig = await start(t, own({ shadow: "2", "shadow.max_bytes": 4096, "shadow.tolerance": "any" }));
  for (let sent = 0; sent < 5; sent++) rig.send("m");
  await rig.pass(0);
  await rig.pass(0);
  assert.deepEqual(rig.outcomes(), { same: 2, shed: 3 });
  assert.equal(await rig.ask("m", { id: "x".repeat(4096) }), 1);
  assert.throws(() => rig.send("m", { inputs: [tensor("Z", 0)] }));
  await rig.ask("m");
  await rig.pass(0);
  assert.deepEqual(rig.outcomes(), { same: 3, shed: 4 });
});

test("a sequence is shadowed from its start or not at all, and a promoted shadow takes none over", async (t) => {
  const rig = await start(t, `${STATEFUL} ${own({ traffic: "1:100" })}`);
  await rig.ask("m", START);
  await rig.reload("m", { config: `${STATEFUL} ${own({ shadow: "2" })}` });
  for (const next of [CONTINUE, END, START, CONTINUE]) assert.equal(await rig.ask("m", next), 1);
  await rig.pass(0);
  assert.deepEqual(rig.outcomes(), { shed: 2, different: 2 });
  await rig.reload("m", { config: STATEFUL });
  assert.equal(await rig.ask("m", END), 1);
  for (const next of [START, END]) assert.equal(await rig.ask("m", next), 2);
});

test("a shadow that would take rate-limiter resources gets no copies", async (t) => {
  const rig = await start(t, own({ shadow: "2" }), { limited: true });
  assert.equal(await rig.ask("m"), 1);
  assert.deepEqual(rig.outcomes(), { shed: 1 });
  assert.match(rig.report().shadow.reason, /rate-limiter/);
});

test("a sequence stays on a version that becomes the shadow, until it starts again", async (t) => {
  const rig = await start(t, STATEFUL);
  assert.equal(await rig.ask("m", START), 2);
  await rig.reload("m", { config: `${STATEFUL} ${own({ shadow: "2" })}` });
  assert.equal(await rig.ask("m", CONTINUE), 2);
  for (const next of [START, CONTINUE, END]) assert.equal(await rig.ask("m", next), 1);
});

test("a request that has begun keeps its version in an ensemble, even if a load drops that", async (t) => {
  const rig = await start(t, own({ traffic: "1:10,2:90" }), { models: { e: { steps: ["m", "m"] } } });
  const sent = rig.send("e");
  rig.store.write("m", { versions: [1], config: "" });
  const load = observe(rig.lifecycle.load("m", {}));
  await rig.pass(0, SHADOW_EXECUTES);
  assert.equal(load.done, true);
  await rig.pass(0);
  assert.equal(sent.answer, 2);
});

test("reading a request by its model takes no turn from sequences", async (t) => {
  for (const config of [STATEFUL, ""]) {
    const { catalog } = (await start(t, `${config} ${own({ traffic: "1:50,2:50" })}`)).lifecycle;
    const versionFor = (fields) => {
      const routing = { headers: {} };
      catalog.choose("m", -1, undefined, routing);
      return fields && catalog.choose("m", -1, undefined, routing, fields).version;
    };
    if (config) assert.deepEqual([START, undefined, START].map(versionFor), [1, undefined, 2]);
    else assert.equal(versionFor(START), versionFor(END));
  }
});

test("with no split, a request is given the highest version and carries nothing", async (t) => {
  const { catalog } = (await start(t, "")).lifecycle;
  const routing = { headers: {} };
  assert.equal(catalog.choose("m", -1, undefined, routing).version, 2);
  assert.deepEqual(routing, { headers: {} });
});

const STARTS = /initialize/;

/** Version 3 is a shadow that is still in its `initialize`, and its load has ended. */
async function withLateShadow(t) {
  const rig = await start(t, "");
  rig.store.write("m", {
    versions: [1, 2, 3],
    config: own({ traffic: "1:100", shadow: "3", "shadow.load_timeout_secs": 9 }),
  });
  const load = observe(rig.lifecycle.load("m", {}));
  await rig.pass(0, STARTS);
  await rig.pass(5, STARTS);
  assert.deepEqual([load.done, load.error], [true, undefined]);
  return Object.assign(rig, { shadows: () => rig.live("m").filter(({ source }) => source.version === 3) });
}

test("a shadow that is slow to start joins a model that already serves", async (t) => {
  const rig = await withLateShadow(t);
  const sent = rig.send("m");
  await rig.pass(0, STARTS);
  assert.equal(sent.answer, 1);
  assert.match(rig.report().shadow.reason, /still starting/);
  assert.equal(rig.lifecycle.catalog.resolve("m", undefined).states().at(-1).state, "LOADING");
  await rig.pass(0);
  assert.equal(await rig.ask("m"), 1);
  await rig.pass(0);
  assert.deepEqual(rig.outcomes(), { same: 1 });
});

test("a shadow that hangs in its start is stopped at its limit", async (t) => {
  const rig = await withLateShadow(t);
  await rig.pass(3, STARTS);
  assert.equal(rig.shadows().length, 1);
  await rig.pass(1, STARTS);
  assert.deepEqual(rig.shadows(), []);
  assert.match(rig.log.lines.join("\n"), /without its shadow.*Raise 'despina.shadow.load_timeout_secs'/);
  assert.match(rig.report().shadow.reason, /failed to load/);
});

for (const [what, leave] of Object.entries({
  unload: (rig) => observe(rig.lifecycle.unload("m", false)),
  shutdown: (rig) => rig.shutDown(),
  load(rig) {
    rig.store.write("m", { versions: [1, 2], config: own({ traffic: "2:100" }) });
    return observe(rig.lifecycle.load("m", {}));
  },
})) {
  test(`a shadow that hangs in its start holds up no ${what}, and is stopped by it`, async (t) => {
    const rig = await withLateShadow(t);
    const outcome = leave(rig);
    await rig.pass(0, STARTS);
    assert.deepEqual([outcome.done, outcome.error, rig.shadows()], [true, undefined, []]);
    assert.doesNotMatch(rig.log.lines.join("\n"), /failed to load/);
  });
}

test("a gate judges a canary by the requests of the version with the most traffic, and no shadow", async (t) => {
  const gate = gated({ tolerance: 0 });
  const rig = await start(t, `${gate} ${own({ traffic: "1:100" })}`);
  await rig.ask("m");
  await rig.reload("m", { versions: [1, 2, 3], config: `${gate} ${own({ traffic: "1:90,3:10" })}` });
  await rig.reload("m", {
    versions: [1, 2, 3, 4],
    config: `${gate} ${own({ traffic: "1:100", shadow: "4" })}`,
  });
  const replays = rig.live("m").map(({ seen }) => seen.length);
  assert.deepEqual(replays, [1, 0, 1, 0]);
});
