import assert from "node:assert/strict";
import { test } from "node:test";
import { Deferred } from "../../base/deferred.ts";
import { unavailable } from "../../base/status.ts";
import { SEQUENCE_END, SEQUENCE_START } from "../../contract/inference.ts";
import { INSTANCE_BYTES, LIMIT_SECS, Rig, STATEFUL } from "../testing/rig.ts";

const PLAIN = { a: {}, b: {}, c: {}, d: {} };

const start = (t, models, room, options = {}) =>
  Rig.start(t, {
    ...{ models, limited: false, controlMode: "on-demand", startupModels: [] },
    ...{ memoryBudgetBytes: room && room * INSTANCE_BYTES, ...options },
  });

const loaded = (rig) =>
  rig.lifecycle.catalog
    .all()
    .flatMap(({ name, latest }) => (latest ? [name] : []))
    .sort();

async function use(rig, ...names) {
  for (const name of names) {
    await rig.pass(0.01);
    assert.equal(await rig.ask(name), 1);
  }
}

test("one load serves all who wait, in order, but for those who cancel", async (t) => {
  const rig = await start(t, PLAIN);
  const sent = ["1", "2", "3"].map((id) => rig.send("a", { id }));
  sent[1].control.cancel();
  assert.equal(sent[1].error.code, "CANCELLED");
  await rig.chores.runAll();
  assert.deepEqual(
    rig.instances.map(({ seen }) => seen.map(({ id }) => id)),
    [["1", "3"]],
  );
});

test("waiting is bounded in number and in time", async (t) => {
  const rig = await start(t, PLAIN);
  const sent = Array.from({ length: 1000 }, () => rig.send("a"));
  assert.throws(() => rig.send("a"), /1000 requests wait for model 'a' to load/);
  await rig.pass(0, /read/);
  await rig.pass(LIMIT_SECS - 1, /read/);
  assert.ok(!sent.some(({ ended }) => ended));
  await rig.pass(1, /read/);
  assert.ok(sent.every(({ error }) => error.message.includes("did not load within")));
});

test("a model that fails is tried again after twice as long each time, and at once by a load request", async (t) => {
  const rig = await start(t, { a: { fault: "import" } });
  for (const seconds of [1, 2, 4]) {
    const reads = rig.store.copies.size;
    await assert.rejects(rig.ask("a"), /failed to load. The repository index says why/);
    await rig.pass(seconds - 0.5);
    await assert.rejects(rig.ask("a"), /A request in 1 s tries again/);
    assert.equal(await rig.lifecycle.isReady("a", -1), false);
    assert.equal(rig.store.copies.size, reads + 1);
    if (seconds < 4) await rig.pass(0.5);
  }
  assert.equal(await rig.lifecycle.allReady(), true);
  await rig.reload("a", { fault: undefined });
  await use(rig, "a");
});

test("unknown names share one listing a second, and leave nothing", async (t) => {
  const rig = await start(t, PLAIN);
  const list = t.mock.method(rig.store, "list");
  for (let n = 0; n < 50; n++) await assert.rejects(rig.ask(`no${n}`), { code: "NOT_FOUND" });
  assert.equal(list.mock.callCount(), 1);
  assert.deepEqual([rig.lifecycle.catalog.all(), rig.log.lines], [[], []]);
  rig.store.write("no1");
  await rig.pass(1);
  await use(rig, "no1");
});

test("readiness waits 2 s for a listing that stalls, and then goes by the one before", async (t) => {
  const rig = await start(t, PLAIN);
  const answers = [];
  const ask = (name) => void rig.lifecycle.isReady(name, -1).then((ready) => answers.push(ready));
  let listing = new Deferred();
  const list = t.mock.method(rig.store, "list", () => listing.promise);
  const expect = async (seconds, expected) => {
    await rig.pass(seconds);
    assert.deepEqual(answers.splice(0), expected);
  };
  try {
    ask("a");
    await expect(1.5, []);
    await expect(0.5, [false]);
    listing.resolve(new Map([["a", ["models"]]]));
    await expect(0, []);

    listing = new Deferred();
    await expect(1, []);
    for (const name of ["a", "b"]) ask(name);
    const sent = rig.send("b");
    await expect(2, [true, false]);
    ask("a");
    await expect(0, [true]);
    assert.deepEqual([list.mock.callCount(), sent.ended], [2, false]);

    listing.resolve(new Map([["b", ["models"]]]));
    await expect(0, []);
    for (const name of ["a", "b"]) ask(name);
    await expect(0, [false, true]);
    assert.equal(sent.answer, 1);
  } finally {
    listing.resolve(new Map());
  }
});

test("the least recently used model has gone before the next one starts", async (t) => {
  const rig = await start(t, PLAIN, 2);
  await use(rig, "a", "b", "a");
  const sent = rig.send("c");
  await rig.pass(0, /finalize/);
  assert.deepEqual(
    rig.live().map(({ source }) => source.name),
    ["a", "b"],
  );
  const racing = rig.send("b");
  await rig.pass(0, /import b|execute/);
  assert.equal(rig.instances[1].finalized, true);
  await rig.pass(1);
  assert.deepEqual([sent.answer, racing.answer, loaded(rig)], [1, 1, ["b", "c"]]);
});

test("a load waits for a model in use, and is refused if that lasts", async (t) => {
  const rig = await start(t, PLAIN, 1);
  await use(rig, "a");
  const running = rig.send("a");
  const refused = rig.send("b");
  for (let second = 0; second < 10; second++) await rig.pass(1, /execute/);
  const served = rig.send("c");
  for (let second = 0; second < 12; second++) await rig.pass(1, /execute/);
  assert.match(refused.error.message, /no room for model 'b'/);
  await rig.pass(1);
  await rig.pass(1);
  assert.deepEqual([running.answer, served.answer, loaded(rig)], [1, 1, ["c"]]);
});

test("a queue of loads takes no more room than those that can begin", async (t) => {
  const rig = await start(t, { ...PLAIN, e: {} }, 3, { loadConcurrency: 1 });
  await use(rig, "a", "b");
  for (const name of ["c", "d", "e"]) rig.send(name);
  await rig.pass(1, /import/);
  assert.deepEqual(loaded(rig), ["a", "b"]);
});

test("a callee loads at once, although its caller fills the budget", async (t) => {
  const rig = await start(t, PLAIN, 1);
  await rig.ask("a", { calls: "b" });
  assert.equal(rig.instances[0].callError, undefined);
  assert.equal(rig.instances[1].seen.length, 1);
});

test("an ensemble goes before its steps, and one that is too large stays while it is the latest", async (t) => {
  const rig = await start(t, { ...PLAIN, chain: { steps: ["a", "b", "c"] } }, 2);
  await use(rig, "chain");
  await rig.pass(10);
  await use(rig, "chain");
  assert.deepEqual([loaded(rig), rig.instances.length], [["a", "b", "c", "chain"], 3]);
  assert.equal(rig.log.lines.filter((line) => line.includes("Raise --memory-budget")).length, 1);
  await use(rig, "d");
  assert.deepEqual(loaded(rig), ["c", "d"]);
});

test("idle time counts from the last answer, and spares open sequences and what cannot be had again", async (t) => {
  const models = { ...PLAIN, s: { config: STATEFUL } };
  const rig = await start(t, models, undefined, { modelIdleSecs: 5, startupModels: ["d"] });
  await rig.ask("s", { sequenceId: 1n, flags: SEQUENCE_START });
  await use(rig, "a", "b", "c");
  await assert.rejects(rig.reload("c", { fault: "import" }));
  rig.send("b");
  await rig.pass(4, /execute/);
  assert.deepEqual(loaded(rig), ["a", "b", "c", "d", "s"]);
  await rig.pass(2);
  assert.deepEqual(loaded(rig), ["b", "c", "d", "s"]);
  await rig.ask("s", { sequenceId: 1n, flags: SEQUENCE_END });
  await rig.pass(6);
  assert.deepEqual(loaded(rig), ["c", "d"]);
});

test("a load that nobody waits for any more costs no model, and one that is asked for again still makes room", async (t) => {
  const rig = await start(t, PLAIN, 1);
  await use(rig, "a");
  rig.send("b").control.cancel();
  await rig.pass(1);
  assert.deepEqual(loaded(rig), ["a"]);

  for (const askedAgain of [false, true]) {
    rig.send("a");
    const waiting = rig.send("b");
    await rig.pass(1, /execute/);
    waiting.control.cancel();
    if (askedAgain) rig.send("b");
    await rig.pass(1, /execute/);
    assert.deepEqual(loaded(rig), ["a"]);
    await rig.pass(1);
    await rig.pass(1);
    assert.deepEqual(loaded(rig), askedAgain ? ["b"] : ["a"]);
  }
});

test("a worker that has died keeps its room for its replacement", async (t) => {
  const rig = await start(t, PLAIN, 2);
  await use(rig, "a", "b");
  rig.live("b")[0].crash();
  await rig.pass(0, /initialize/);
  await rig.pass(6, /initialize/);
  rig.send("c");
  await rig.pass(0, /initialize/);
  assert.deepEqual(loaded(rig), ["b"]);
});

test("a client never learns why a load failed: not from a store, nor while another load follows", async (t) => {
  const rig = await start(t, { a: {}, b: { fault: "import" } });
  const hidden = /^model '\w' failed to load. The repository index says why/;
  const locate = t.mock.method(rig.store, "locate", () =>
    Promise.reject(unavailable("s3://private is down")),
  );
  for (let request = 0; request < 2; request++) await assert.rejects(rig.ask("a"), { message: hidden });
  assert.equal(locate.mock.callCount(), 1);
  assert.match((await rig.lifecycle.index())[0].reason, /private is down/);
  assert.match(rig.log.lines.join(), /private is down/);
  locate.mock.restore();

  const sent = rig.send("b");
  await rig.pass(0, /import/);
  await assert.rejects(rig.complete(rig.lifecycle.load("b", {})));
  assert.match(sent.error.message, hidden);
});
