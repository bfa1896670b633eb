import assert from "node:assert/strict";
import { test } from "node:test";
import { STALL_US } from "../../flow/budget.ts";
import { LINGER_US } from "../../http2/connection.ts";
import { encodeHeaders } from "../../http2/hpack.ts";
import { MAX_STREAMS, OVERHEAD_BURST, OVERHEAD_PER_SECOND } from "../../http2/limits.ts";
import { ERROR, FLAG, FRAME, MAX_31_BITS, SETTING } from "../../http2/protocol.ts";
import {
  data,
  frame,
  headers,
  int32,
  repeated,
  reset,
  settings,
  windowUpdate,
} from "../../http2/testing/frames.ts";
import { RawClient } from "../../http2/testing/raw-client.ts";
import { framed, serialized, until } from "../testing/client.ts";
import { MIB, method, request, serve } from "../testing/serve.ts";
import { STALL_CHECK_US } from "./connection.ts";

const INFER = encodeHeaders({
  ":method": "POST",
  ":scheme": "http",
  ":path": "/inference.GRPCInferenceService/ModelInfer",
  "content-type": "application/grpc",
});
const PING = frame(FRAME.PING, 0, 0, int32(0, 0));
const OPEN = headers(1, INFER);
const UNFINISHED = frame(FRAME.HEADERS, 0, 1, INFER);
const MANY = 2 * OVERHEAD_BURST + 100;

const call = (id, model, block = INFER) =>
  Buffer.concat([
    headers(id, block),
    data(id, framed(serialized(method.modelInfer, request(model))), FLAG.END_STREAM),
  ]);
const times = (count, bytes) => Buffer.alloc(count * bytes.length, bytes);
const statusOf = async (client, id) => /grpc-status.(\d+)/s.exec((await client.end(id)).payload)[1];

async function withRawClient(t, options = {}) {
  const server = await serve(t, options);
  return { ...server, client: new RawClient(t, server.frontend.address) };
}

const FLOODS = {
  resets: () => repeated(MANY, (id) => [headers(id, INFER), reset(id)]),
  "provoked resets": () => repeated(MANY, (id) => [headers(id, INFER), windowUpdate(id, 0)]),
  "malformed requests": () => repeated(MANY, (id) => headers(id, Buffer.of(0x82))),
  "empty CONTINUATION frames": () =>
    Buffer.concat([UNFINISHED, times(MANY, frame(FRAME.CONTINUATION, 0, 1))]),
  "full CONTINUATION frames": () =>
    Buffer.concat([UNFINISHED, times(65, frame(FRAME.CONTINUATION, 0, 1, Buffer.alloc(16_384)))]),
  SETTINGS: () => times(MANY, settings()),
  "SETTINGS that move every stream's window": () =>
    Buffer.concat([
      repeated(1000, (id) => headers(id, INFER)),
      repeated(200, (id) => settings([SETTING.INITIAL_WINDOW_SIZE, id])),
    ]),
  PING: () => times(MANY, PING),
  WINDOW_UPDATE: () => times(MANY, windowUpdate(0, 1)),
  PRIORITY: () => times(MANY, frame(FRAME.PRIORITY, 0, 1, Buffer.alloc(5))),
  "empty DATA frames": () => Buffer.concat([OPEN, times(MANY, frame(FRAME.DATA, 0, 1))]),
  "unknown frames": () => times(MANY, frame(99, 0, 0)),
};

for (const [name, flood] of Object.entries(FLOODS)) {
  test(`a flood of ${name} ends its own connection, and nobody else's`, async (t) => {
    const { client, infer, budget, clock, log } = await withRawClient(t);
    client.send(flood());
    await infer(request("echo")).answer();
    await until(() => client.socket.readableEnded);
    assert.equal(client.goAways.at(-1)[1], ERROR.ENHANCE_YOUR_CALM);
    assert.deepEqual([budget.heldBytes, budget.clients.size], [0, 0]);
    assert.doesNotMatch(log.lines.join(), /error:/);
    clock.advanceUs(LINGER_US);
    await infer(request("echo")).answer();
  });
}

test("a steady rate of such frames is allowed, and one burst too many fails no call", async (t) => {
  const { client, clock, accepted } = await withRawClient(t);
  client.send(call(1, "slow"));
  for (let second = 0; second < 6; second++) {
    await client.send(times(OVERHEAD_PER_SECOND, windowUpdate(0, 1))).roundTrip();
    clock.advanceUs(1e6);
  }
  assert.deepEqual(client.goAways, []);
  await client.send(times(OVERHEAD_BURST + 1, windowUpdate(0, 1))).roundTrip();
  assert.deepEqual(client.goAways, [[MAX_31_BITS, ERROR.NONE]]);
  (await accepted())[0].answer();
  assert.equal(await statusOf(client, 1), "0");
});

test("streams beyond the limit are refused", async (t) => {
  const { client, budget } = await withRawClient(t);
  await client.send(repeated(MAX_STREAMS + 1, (id) => headers(id, INFER))).roundTrip();
  assert.deepEqual(
    [client.resets, budget.clients.size],
    [[[2 * MAX_STREAMS + 1, ERROR.REFUSED_STREAM]], MAX_STREAMS],
  );
});

test("headers that expand to a gigabyte fail their own call, and the table stays in step", async (t) => {
  const { client, service } = await withRawClient(t, { forwardPattern: /^x$/ });
  const field = encodeHeaders({ x: "a".repeat(4000) }).fill(0x40, 0, 1);
  const references = (count) => Buffer.alloc(count, 0x80 | 62);
  client.send(call(1, "echo", Buffer.concat([INFER, field, references(250_000)])));
  client.send(call(3, "echo", Buffer.concat([INFER, references(1)])));
  assert.deepEqual([await statusOf(client, 1), await statusOf(client, 3)], ["8", "0"]);
  assert.deepEqual(
    service.accepted.map(({ request }) => request.forwarded),
    [[["x", "a".repeat(4000)]]],
  );
});

test("a closed window holds no more than the budget, and not for ever", async (t) => {
  const { client, accepted, budget, clock, service, infer } = await withRawClient(t, {
    budgetBytes: 4 * MIB,
  });
  client.send(
    settings([SETTING.INITIAL_WINDOW_SIZE, 0]),
    repeated(16, (id) => call(id, "slow")),
  );
  for (const each of await accepted(16)) each.answer(Buffer.alloc(MIB));
  await infer(request("echo")).answer();
  clock.advanceUs(STALL_US);
  assert.ok(budget.heldBytes < 4 * MIB && service.leases.count < 4);
  await client.roundTrip();
  clock.advanceUs(2 * STALL_CHECK_US);
  assert.deepEqual([budget.heldBytes, service.leases.count], [0, 0]);
  await client.roundTrip();
  assert.deepEqual([client.resets.length, client.of(FRAME.DATA)], [16, []]);
});

test("a window that opens by a drip counts as closed, and one that opens by megabytes does not", async (t) => {
  const { client, accepted, clock } = await withRawClient(t);
  client.send(
    settings([SETTING.INITIAL_WINDOW_SIZE, 0]),
    windowUpdate(0, 2 ** 30),
    call(1, "slow"),
    call(3, "slow"),
  );
  for (const each of await accepted(2)) each.answer(Buffer.alloc(8 * MIB));
  for (let minute = 1; minute <= 3; minute++) {
    client.send(windowUpdate(1, 1000), windowUpdate(3, MIB));
    await until(() => client.body(3).length === minute * MIB);
    await client.roundTrip();
    clock.advanceUs(STALL_CHECK_US);
  }
  await client.roundTrip();
  assert.deepEqual(client.resets, [[1, ERROR.CANCEL]]);
});

/** A client whose socket takes no more of a large answer. */
async function notReading(t, options = {}) {
  const server = await withRawClient(t, options);
  server.client.send(
    settings([SETTING.INITIAL_WINDOW_SIZE, 2 ** 30]),
    windowUpdate(0, 2 ** 30),
    call(1, "slow"),
  );
  server.client.socket.pause();
  (await server.accepted())[0].answer(Buffer.alloc(64 * MIB));
  for (let before; before !== server.budget.heldBytes; await server.infer(request("echo")).answer()) {
    before = server.budget.heldBytes;
  }
  return server;
}

test("a socket that is not read keeps a cancelled answer on the budget, until it is cut off", async (t) => {
  const { client, budget, service, clock, infer } = await notReading(t);
  client.send(reset(1));
  await infer(request("echo")).answer();
  assert.ok(budget.heldBytes > 32 * MIB && service.leases.count === 1);
  clock.advanceUs(2 * STALL_CHECK_US);
  await until(() => budget.heldBytes + service.leases.count === 0);
});

test("past the budget, a socket that is not read loses its stream and then its connection", async (t) => {
  const { budget, service, clock, infer, log } = await notReading(t, { budgetBytes: 16 * MIB });
  const waiting = infer(request("slow"));
  await until(() => service.accepted.at(-1).paused);
  clock.advanceUs(2 * STALL_US);
  await until(() => budget.heldBytes < MIB && service.leases.count === 0);
  assert.match(log.lines.join(), /closing a gRPC stream.*closing a gRPC connection/);
  service.accepted.at(-1).answer();
  await waiting.answer();
});

test("a client that reads no acknowledgements is not read either", async (t) => {
  const { client, infer, service } = await notReading(t);
  client.send(times(OVERHEAD_BURST - 1000, PING), call(3, "decoupled"));
  const isRead = () => service.accepted.some(({ request }) => request.model === "decoupled");
  for (let turn = 0; turn < 20; turn++) await infer(request("echo")).answer();
  assert.ok(!isRead());
  client.socket.removeAllListeners("data").resume();
  await until(isRead);
  service.accepted.at(-1).finish();
});

for (const [what, opening] of [
  ["its preface", Buffer.from("PRI")],
  ["a header block", undefined],
]) {
  test(`a client that never finishes ${what} is cut off`, async (t) => {
    const { frontend, clock, infer } = await serve(t);
    const client = new RawClient(t, frontend.address, opening);
    if (!opening) client.send(UNFINISHED);
    await until(() => client.frames.length > (opening ? 0 : 2));
    await infer(request("echo")).answer();
    clock.advanceUs(2 * STALL_CHECK_US);
    await until(() => client.socket.closed);
    await infer(request("echo")).answer();
  });
}
