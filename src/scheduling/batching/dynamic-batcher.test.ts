import assert from "node:assert/strict";
import { test } from "node:test";
import { tensorSpec, X_TO_Y } from "../../config/testing/configs.ts";
import { MAX_HELD_RESPONSES } from "../response-order.ts";
import { outcomes, tensor } from "../testing/calls.ts";
import { Host } from "../testing/host.ts";

const LONG_DELAY = "max_queue_delay_microseconds: 1000000";

function start(settings, { max = 4, ports = X_TO_Y, ...options } = {}) {
  return Host.start(`${ports} max_batch_size: ${max} dynamic_batching { ${settings} }`, options);
}

/** The batches that form from calls which queue up before there is an instance. */
async function batchesOf(settings, calls, options) {
  const host = await start(settings, { ...options, instances: 0 });
  for (const [index, fields] of calls.entries()) host.send(index + 1, fields);
  host.addInstance();
  host.finishAll();
  return host.batches;
}

const rows = (...counts) => counts.map((count) => ({ shape: [count, 1] }));
const singles = (count) => rows(...Array(count).fill(1));

test("with no delay, an idle instance takes whatever waits, up to the limit", async () => {
  const host = await start("");
  for (let x = 0; x < 7; x++) host.send(x);
  host.finishAll();
  assert.deepEqual(host.batches, [[0], [1, 2, 3, 4], [5, 6]]);
  host.assertNothingLeft();
});

test("the limit counts rows, and a call is neither split nor overtaken", async () => {
  assert.deepEqual(await batchesOf("", rows(3, 2, 1, 1, 4)), [[1], [2, 3, 4], [5]]);
});

test("bulk calls and others take turns, in batches of their own, and priorities come first", async () => {
  const host = await start("priority_levels: 2 default_priority_level: 2", { max: 2 });
  const context = { bulk: true };
  for (const x of [1, 2, 3, 4, 5, 6]) host.send(x, { context });
  for (const x of [11, 12, 13]) host.send(x);
  host.finishAll();
  assert.deepEqual(host.batches.splice(0), [[1], [11, 12], [13], [2, 3], [4, 5], [6]]);

  for (const x of [1, 2, 3]) host.send(x, { context, priority: 1 });
  host.send(11);
  host.finishAll();
  assert.deepEqual(host.batches, [[1], [2, 3], [11]]);
  host.assertNothingLeft();
});

test("a bulk batch grows or shrinks to half a second, and starts small again after a rest", async () => {
  const host = await start(LONG_DELAY, { max: 32, instances: 0, maxQueuedCalls: 200 });
  const send = (count) => Array.from({ length: count }, () => host.send(1, { context: { bulk: true } }));
  send(100);
  const instance = host.addInstance();
  for (const rowUs of [1000, 1000, 50_000, 2_000_000]) {
    instance.batch[0].times = { inferUs: instance.batch.length * rowUs };
    host.finish();
  }
  assert.deepEqual(
    host.batches.map(({ length }) => length),
    [4, 16, 32, 10, 1],
  );
  host.clock.advanceUs(2_000_000);
  send(1);
  host.finish();
  assert.equal(host.batches.at(-1).length, 4);
});

test("calls that fit no batch together all pass between two bulk batches, and later ones wait", async () => {
  const host = await start("", { max: 2 });
  for (const x of [1, 2, 3, 4, 5]) host.send(x, { context: { bulk: true } });
  for (const x of [11, 12, 13]) host.send(x, { shape: [2, 1] });
  host.finish();
  host.send(14, { shape: [2, 1] });
  host.finishAll();
  assert.deepEqual(host.batches, [[1], [11], [12], [13], [2, 3], [14], [4, 5]]);
  host.assertNothingLeft();
});

test("a short batch does not wait out the delay while bulk calls wait for their turn", async () => {
  const host = await start(LONG_DELAY, { max: 2 });
  for (const x of [1, 2, 3, 4]) host.send(x, { context: { bulk: true } });
  host.send(11);
  host.finishAll();
  assert.deepEqual(host.batches, [[1, 2], [11], [3, 4]]);
  host.assertNothingLeft();
});

test("a short batch leaves when its oldest call has waited the full delay, even one under 1 ms", async () => {
  const host = await start("max_queue_delay_microseconds: 100");
  host.send(1);
  host.clock.advanceUs(60);
  host.send(2, { shape: [2, 1] });
  host.clock.advanceUs(39);
  assert.deepEqual(host.batches, []);
  host.clock.advanceUs(1);
  assert.deepEqual(host.batches, [[1, 2]]);
  assert.equal(host.clock.pendingTimers, 0);
});

test("time spent behind a busy instance counts towards the delay", async () => {
  const host = await start("max_queue_delay_microseconds: 100");
  host.send(1, { shape: [4, 1] });
  host.send(2);
  host.clock.advanceUs(70);
  host.finish();
  host.clock.advanceUs(29);
  assert.deepEqual(host.batches, [[1]]);
  host.clock.advanceUs(1);
  assert.deepEqual(host.batches, [[1], [2]]);
});

test("a batch that is full, or that the next call cannot join, does not wait", async () => {
  assert.deepEqual(await batchesOf(LONG_DELAY, singles(5)), [[1, 2, 3, 4]]);
  assert.deepEqual(await batchesOf(LONG_DELAY, rows(3, 2)), [[1]]);
});

test("a preferred size does not wait, and the largest one available is taken", async () => {
  const settings = `preferred_batch_size: [2, 4] ${LONG_DELAY}`;
  assert.deepEqual(await batchesOf(settings, singles(7), { max: 8 }), [
    [1, 2, 3, 4],
    [5, 6],
  ]);
});

test("a batch stops short of a call that would carry it past every preferred size", async () => {
  assert.deepEqual(await batchesOf(`preferred_batch_size: 4 ${LONG_DELAY}`, rows(3, 2, 2), { max: 8 }), [
    [1],
    [2, 3],
  ]);
});

test("once the delay is over, nobody is left behind for a preferred size", async () => {
  const host = await start(`preferred_batch_size: 2 ${LONG_DELAY}`, { instances: 0 });
  for (const x of [1, 2, 3]) host.send(x);
  host.clock.advanceUs(1_000_000);
  host.addInstance();
  assert.deepEqual(host.batches, [[1, 2, 3]]);
});

test("a different shape closes the batch, unless the input is ragged", async () => {
  const calls = [{ shape: [1, 1] }, { shape: [2, 1] }, { shape: [1, 2] }];
  assert.deepEqual(await batchesOf("", calls), [[1, 2], [3]]);
  const ports = tensorSpec("input", "X", "dims: -1 allow_ragged_batch: true");
  assert.deepEqual(await batchesOf("", calls, { ports }), [[1, 2, 3]]);
});

test("a batch has one set of optional inputs, in any order", async () => {
  const ports =
    tensorSpec("input", "X", "dims: 1") +
    ["V", "W"].map((name) => tensorSpec("input", name, "dims: 1 optional: true")).join("");
  const calls = ["X", "XW", "WX", "XV"].map((names, index) => ({
    inputs: [...names].map((name) => tensor(name, index + 1)),
  }));
  assert.deepEqual(await batchesOf("", calls, { ports }), [[1], [2, 3], [4]]);
});

test("a cancelled call leaves its batch, and the delay restarts from the next oldest", async () => {
  const host = await start("max_queue_delay_microseconds: 100");
  const first = host.send(1);
  host.clock.advanceUs(50);
  host.send(2);
  first.call.cancel();
  assert.equal(first.outcome, "CANCELLED");
  host.clock.advanceUs(99);
  assert.deepEqual(host.batches, []);
  host.clock.advanceUs(1);
  assert.deepEqual(host.batches, [[2]]);
});

test("a lower level goes first, a batch spans levels, and 0 or too high a number is the default", async () => {
  const calls = [3, 0, 2, 99, 1].map((priority) => ({ priority }));
  assert.deepEqual(await batchesOf("priority_levels: 3 default_priority_level: 2", calls), [
    [5, 2, 3, 4],
    [1],
  ]);
});

test("an urgent call goes to the front of a batch that is already waiting", async () => {
  const host = await start(`priority_levels: 18446744073709551615 default_priority_level: 9 ${LONG_DELAY}`);
  for (const priority of [9, 2 ** 40, 9, 1]) host.send(host.clients.length + 1, { priority });
  assert.deepEqual(host.batches, [[4, 1, 3, 2]]);
});

test("max_queue_size bounds each level apart, in place of the server's bound", async () => {
  const host = await start(
    `priority_levels: 3 default_priority_level: 1 default_queue_policy { max_queue_size: 2 }
     priority_queue_policy { key: 2 value { max_queue_size: 1 } } priority_queue_policy { key: 3 value {} }`,
    { instances: 0, maxQueuedCalls: 2 },
  );
  for (const priority of [2, 1, 1]) host.send(0, { priority });
  assert.throws(() => host.send(0, { priority: 1 }), /Exceeds maximum queue size.* 2 .*max_queue_size/);
  assert.throws(() => host.send(0, { priority: 2 }), /Exceeds maximum queue size.* 1 .*max_queue_size/);
  assert.throws(() => host.send(0, { priority: 3 }), /--max-queued-requests/);
  assert.equal(host.scheduler.size, 3);
});

test("a timeout fires on time while every instance is busy, and never for a running call", async () => {
  const host = await start("default_queue_policy { default_timeout_microseconds: 500 }");
  const clients = [host.send(1), host.send(2)];
  host.clock.advanceUs(499);
  assert.deepEqual(outcomes(clients), [undefined, undefined]);
  host.clock.advanceUs(1);
  assert.deepEqual(outcomes(clients), [undefined, "UNAVAILABLE"]);
  assert.match(clients[1].error.message, /^Request timeout expired after 500 microseconds/);
  host.finishAll();
  assert.deepEqual(host.batches, [[1]]);
  host.assertNothingLeft();
});

test("a call's own timeout only shortens the policy's, and only where that is allowed", async () => {
  async function expiryUs(policy, timeoutUs) {
    const host = await start(`default_queue_policy { ${policy} }`, { instances: 0 });
    let endedUs;
    host.send(1, { timeoutUs }).onEnd = () => {
      endedUs = host.clock.nowUs();
    };
    host.clock.advanceUs(10_000);
    return endedUs;
  }
  const overridable = "default_timeout_microseconds: 500 allow_timeout_override: true";
  assert.equal(await expiryUs(overridable, 100), 100);
  assert.equal(await expiryUs(overridable, 900), 500);
  assert.equal(await expiryUs(overridable, 0), 500);
  assert.equal(await expiryUs("default_timeout_microseconds: 500", 100), 500);
  assert.equal(await expiryUs("allow_timeout_override: true", 100), undefined);
});

test("DELAY moves an expired call behind its level, later arrivals included, but not behind the next", async () => {
  const host = await start(
    `priority_levels: 2 default_priority_level: 1
     default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 100 }`,
    { instances: 0 },
  );
  host.send(1);
  host.clock.advanceUs(100);
  host.send(2, { priority: 2 });
  host.send(3);
  host.addInstance();
  assert.deepEqual(host.batches, [[3, 1, 2]]);
});

test("a batch that is put back keeps its order and its calls' deadlines", async () => {
  const host = await start("default_queue_policy { default_timeout_microseconds: 100 }", { instances: 0 });
  host.send(1);
  host.clock.advanceUs(50);
  for (const x of [2, 3]) host.send(x);
  const doomed = host.addInstance();
  host.send(4);
  host.kill(doomed, { started: false });
  host.clock.advanceUs(50);
  host.addInstance();
  assert.deepEqual(host.batches.at(-1), [2, 3, 4]);
  assert.equal(host.clients[0].outcome, "UNAVAILABLE");
});

test("preserve_ordering holds an early response, and its memory, until the earlier calls have ended", async () => {
  const host = await start("preserve_ordering: true", { instances: 3 });
  const order = [];
  for (const x of [1, 2, 3]) host.send(x).onEnd = () => order.push(x);
  host.finish(host.instances[2]);
  host.finish(host.instances[1]);
  assert.deepEqual([order, host.memory.leasesOut], [[], 2]);
  host.kill(host.instances[0]);
  assert.deepEqual(order, [1, 2, 3]);
  assert.deepEqual(host.clients[2].values, [{ Y: 3 }]);
  host.assertNothingLeft();
});

for (const when of ["before", "after"]) {
  test(`under preserve_ordering, a call paused ${when} it is put back holds up nobody's response`, async () => {
    const host = await start("preserve_ordering: true", { instances: 0 });
    const behind = host.send(1);
    const doomed = host.addInstance();
    behind.call.setPaused(when === "before");
    host.kill(doomed, { started: false });
    behind.call.setPaused(true);
    const other = host.send(2);
    host.addInstance();
    host.finishAll();
    assert.deepEqual(outcomes([behind, other]), ["OK", "OK"]);
    host.assertNothingLeft();
  });
}

test("preserve_ordering holds a bounded number of responses, then cancels the call", async () => {
  const host = await start("preserve_ordering: true", { instances: 2 });
  host.send(1);
  const flooder = host.send(2);
  for (let count = 1; count < MAX_HELD_RESPONSES; count++)
    flooder.call.respond(host.memory.response({}), false);
  assert.equal(flooder.call.cancelled, false);
  flooder.call.respond(host.memory.response({}), false);
  assert.equal(flooder.call.cancelled, true);
  host.finish(host.instances[1]);
  host.finish();
  assert.equal(flooder.values.length, MAX_HELD_RESPONSES);
  assert.match(flooder.error.message, /preserve_ordering/);
  host.assertNothingLeft();
});

test("each batch is counted under the reason why it took no more calls", async () => {
  async function closes(settings, calls) {
    const host = await start(settings, { instances: 0 });
    for (const fields of calls) host.send(1, fields);
    host.addInstance();
    host.clock.advanceUs(1_000_000);
    host.finishAll();
    return host.closes;
  }
  assert.deepEqual(await closes("", singles(5)), { full: 1, queue_empty: 1 });
  assert.deepEqual(await closes(LONG_DELAY, rows(3, 2)), { full: 1, delay: 1 });
  assert.deepEqual(await closes("preferred_batch_size: 2", singles(4)), { preferred_size: 2 });
  assert.deepEqual(await closes("", [{ shape: [1, 1] }, { shape: [1, 2] }]), { shape: 1, queue_empty: 1 });
});
