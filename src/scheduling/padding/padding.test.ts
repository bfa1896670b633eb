import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { X_TO_Y } from "../../config/testing/configs.ts";
import { outcomes, tensor } from "../testing/calls.ts";
import { Host } from "../testing/host.ts";

const parameter = (key, value) => `parameters { key: "despina.${key}" value { string_value: "${value}" } }`;
const PADS = parameter("pad.X", -1) + parameter("trim.Y", "X");

function start(settings = "", { max = 4, percent = 25, ...options } = {}) {
  const pads = PADS + parameter("max_padding_percent", percent);
  return Host.start(`${X_TO_Y} max_batch_size: ${max} dynamic_batching { ${settings} } ${pads}`, options);
}

/** The value of each element is the length, so `host.batches` shows lengths. */
const send = (host, length, fields) => host.send(length, { shape: [1, length], ...fields });
const numbers = ({ data }) => Array.from({ length: data.length / 4 }, (_, at) => data.readInt32LE(4 * at));
const copy = ({ request: { inputs } }) => ({
  Y: { ...inputs[0], name: "Y", data: Buffer.from(inputs[0].data) },
});
const shapesIn = ({ batch }) => batch.map(({ request }) => request.inputs[0].shape);

/** A call is a length, or a length and its other fields. All queue up before there is an instance. */
async function run(calls, settings, options) {
  const host = await start(settings, { ...options, instances: 0 });
  for (const call of calls) send(host, ...[call].flat());
  host.addInstance();
  host.finishAll(copy);
  host.assertNothingLeft();
  return host;
}

test("the model sees one length, and each client its own", async () => {
  const host = await start("", { instances: 0 });
  const clients = [send(host, 3), send(host, 4), host.send(2, { shape: [2, 3] })];
  const instance = host.addInstance();
  assert.deepEqual(
    instance.batch.map(({ request }) => numbers(request.inputs[0])),
    [
      [3, 3, 3, -1],
      [2, 2, 2, -1, 2, 2, 2, -1],
      [4, 4, 4, 4],
    ],
  );
  host.finish(instance, copy);
  assert.deepEqual(
    clients.map(({ responses, values }) => [responses[0].outputs[0].shape, values[0].Y]),
    [
      [[1, 3], 3],
      [[1, 4], 4],
      [[2, 3], 2],
    ],
  );
  assert.deepEqual([host.counts.sentElements, host.counts.addedElements], [13, 3]);
  host.assertNothingLeft();
});

test("the front of the queue goes with those nearest to it in length", async () => {
  const host = await run([10, 100, 12, 90, 9, 13, 11, 95]);
  assert.deepEqual(host.batches, [[10, 9, 11, 12], [100, 95, 90], [13]]);
  assert.deepEqual(host.closes, { full: 1, padding: 1, queue_empty: 1 });
});

test("padding may reach its bound, but not pass it", async () => {
  assert.deepEqual((await run([50, 100])).batches, [[50, 100]]);
  assert.deepEqual((await run([49, 100])).batches, [[49], [100]]);
  assert.deepEqual((await run([5, 6, 5], "", { percent: 0 })).batches, [[5, 5], [6]]);
});

test("a call of a rare length is not starved by a flood of another", async () => {
  const host = await start();
  for (const length of [5, 5, 500]) send(host, length);
  for (let round = 0; round < 2; round++) {
    for (let count = 0; count < 8; count++) send(host, 5);
    host.finish(host.instances[0], copy);
  }
  assert.deepEqual(host.batches, [[5], [5, 5, 5, 5], [500]]);
});

test("the delay waits for company of the right length, until a batch's worth of calls waits", async () => {
  const host = await start("max_queue_delay_microseconds: 100", { instances: 2 });
  for (const length of [10, 100, 11]) send(host, length);
  host.clock.advanceUs(99);
  assert.deepEqual(host.batches, []);
  send(host, 300);
  assert.deepEqual(host.batches, [[10, 11]]);
  host.clock.advanceUs(1);
  assert.deepEqual(host.batches, [[10, 11], [100]]);
  assert.deepEqual(host.closes, { padding: 1, delay: 1 });
});

test("preferred sizes hold within a bucket", async () => {
  const host = await run([10, 50, 12, 11, 51], "preferred_batch_size: 2");
  assert.deepEqual(host.batches, [[10, 11], [50, 51], [12]]);
});

test("a lower priority joins a batch only if no higher one is left waiting", async () => {
  const settings = "priority_levels: 2 default_priority_level: 2";
  const urgent = (length) => [length, { priority: 1 }];
  assert.deepEqual((await run([10, urgent(11), urgent(90)], settings)).batches, [[11], [90], [10]]);
  assert.deepEqual((await run([11, urgent(11), urgent(13)], settings)).batches, [[11, 13, 11]]);
});

test("a call that its timeout has delayed overtakes no punctual one", async () => {
  const policy = "default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 10 }";
  const host = await start(policy, { instances: 0 });
  send(host, 10);
  host.clock.advanceUs(10);
  send(host, 11);
  send(host, 90);
  host.addInstance();
  host.finishAll(copy);
  assert.deepEqual(host.batches, [[11], [90], [10]]);
});

test("with preserve_ordering, no call overtakes another", async () => {
  const host = await run([10, 12, 11, 100, 10], "preserve_ordering: true");
  assert.deepEqual(host.batches, [[10, 12, 11], [100], [10]]);
});

test("a call that is cancelled or expires does not lengthen the batch", async () => {
  const host = await start(
    "max_queue_delay_microseconds: 100 default_queue_policy { default_timeout_microseconds: 80 }",
    { instances: 0 },
  );
  const expired = send(host, 12);
  host.clock.advanceUs(50);
  const [cancelled, ...rest] = [11, 10, 9].map((length) => send(host, length));
  cancelled.call.cancel();
  host.clock.advanceUs(30);
  const instance = host.addInstance();
  rest.push(send(host, 9), send(host, 9));
  assert.deepEqual(shapesIn(instance), Array(4).fill([1, 10]));
  host.finishAll(copy);
  assert.deepEqual(outcomes([expired, cancelled, ...rest]), [
    "UNAVAILABLE",
    "CANCELLED",
    "OK",
    "OK",
    "OK",
    "OK",
  ]);
  host.assertNothingLeft();
});

for (const settings of ["", "preserve_ordering: true"]) {
  test(`a batch that is put back loses its padding (${settings})`, async () => {
    const host = await start(settings, { instances: 0 });
    const [short, long] = [send(host, 8), send(host, 12)];
    host.kill(host.addInstance(), { started: false });
    long.call.cancel();
    send(host, 9);
    const instance = host.addInstance();
    assert.deepEqual(shapesIn(instance), Array(2).fill([1, 9]));
    host.finishAll(copy);
    assert.deepEqual(short.responses[0].outputs[0].shape, [1, 8]);
    host.assertNothingLeft();
  });
}

test("every response of a stream is cut, and one that the model has cut is left alone", async () => {
  const host = await start("", { instances: 0 });
  const [client] = [send(host, 3), send(host, 4)];
  host.addInstance();
  client.call.respond(host.memory.response(copy(client.call)), false);
  client.call.respond(host.memory.response({ Y: tensor("Y", 0, [1, 3]) }), false);
  host.finishAll(copy);
  assert.deepEqual(
    client.responses.map(({ outputs }) => outputs[0].shape),
    Array(3).fill([1, 3]),
  );
  host.assertNothingLeft();
});

test("an output of another length is an error that names the parameter, and its lease goes back", async () => {
  const host = await start();
  const client = send(host, 4);
  host.finishAll(() => ({ Y: tensor("Y", 0, [1, 2]) }));
  assert.match(client.error.message, /shape \[1,2\].*which is 4\. Correct 'despina.trim.Y'/);
  host.assertNothingLeft();
});

test("whatever the lengths, each batch is within the bound and no call waits for more batches than calls", async () => {
  const lengths = fc.array(fc.integer({ min: 1, max: 60 }), { maxLength: 50 });
  const property = fc.asyncProperty(lengths, fc.nat(90), async (all, percent) => {
    const host = await start("", { percent, instances: 0 });
    for (const [node, length] of all.entries()) host.send(node, { shape: [1, length] });
    host.addInstance();
    host.finishAll(copy);
    for (const [turn, places] of host.batches.entries()) {
      const sizes = places.map((node) => all[node]);
      const padded = Math.max(...sizes) * sizes.length;
      assert.ok(sizes.length <= 4 && Math.min(...places) >= turn);
      assert.ok(100 * (padded - sizes.reduce((a, b) => a + b)) <= percent * padded);
    }
    assert.deepEqual(
      host.clients.map(({ responses }) => responses[0].outputs[0].shape[1]),
      all,
    );
    host.assertNothingLeft();
  });
  await fc.assert(property);
});
