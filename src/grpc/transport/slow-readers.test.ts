import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { test } from "node:test";
import { STALL_US } from "../../flow/budget.ts";
import { LINGER_US, MAX_TRANSIT_US } from "../../http2/connection.ts";
import { encodeHeaders } from "../../http2/hpack.ts";
import { FLAG, FRAME, SETTING } from "../../http2/protocol.ts";
import { data, headers, repeated, settings, windowUpdate } from "../../http2/testing/frames.ts";
import { RawClient } from "../../http2/testing/raw-client.ts";
import { framed, serialized, until } from "../testing/client.ts";
import { MIB, method, request, serve } from "../testing/serve.ts";
import { compress } from "./compression.ts";
import { QUIET_US, STALL_CHECK_US } from "./connection.ts";

const INFER = encodeHeaders({
  ":method": "POST",
  ":scheme": "http",
  ":path": "/inference.GRPCInferenceService/ModelInfer",
  "content-type": "application/grpc",
});
const WIDE_WINDOWS = settings([SETTING.INITIAL_WINDOW_SIZE, 2 ** 30]);

const call = (id) => [
  headers(id, INFER),
  data(id, framed(serialized(method.modelInfer, request("slow"))), FLAG.END_STREAM),
];

test("compressing is not a stall of the reader, even where the model has overrun its pause", async (t) => {
  const { stream, accepted, budget, clock } = await serve(t, { responseCompression: "low" });
  const reader = stream({ "grpc-accept-encoding": "gzip" }).send(request("decoupled"));
  const [producer] = await accepted();
  for (let each = 0; each < 2; each++) producer.answer(randomBytes(4 * MIB), false);
  const [client] = budget.clients;
  clock.advanceUs(STALL_US);
  await until(() => client.stalledUs === 0);
  assert.deepEqual(reader.headers, {});
  producer.finish();
  assert.deepEqual([await reader.end().code(), reader.messages.length], ["OK", 2]);
});

test("compression reports progress even while it has nothing to give", async () => {
  let reports = 0;
  await compress(Buffer.alloc(8 * MIB), { encoding: "gzip", level: 9 }, () => (reports += 1));
  assert.ok(reports >= 8);
});

test("answers that are held for a GOAWAY have not stalled", async (t) => {
  const { frontend, infer, accepted, budget, clock } = await serve(t);
  const reader = infer(request("slow", "", Buffer.alloc(MIB)));
  const [running] = await accepted();
  const [client] = budget.clients;
  frontend.dismiss();
  running.answer();
  for (let half = 0; half < 2; half++) {
    clock.advanceUs(QUIET_US);
    assert.equal(client.stalledUs, 0);
  }
  await reader.answer();
});

test("streams that share a slow connection have not stalled while they take turns", async (t) => {
  const { frontend, accepted, clock } = await serve(t);
  const client = new RawClient(t, frontend.address).send(WIDE_WINDOWS, repeated(16, call));
  for (const each of await accepted(16)) each.answer(Buffer.alloc(MIB));
  const readBytes = () => client.of(FRAME.DATA).reduce((sum, { payload }) => sum + payload.length, 0);
  for (let minute = 1; minute <= 3; minute++) {
    client.send(windowUpdate(0, 2 * MIB));
    await until(() => readBytes() > minute * 2 * MIB || client.resets.length > 0);
    await client.roundTrip();
    clock.advanceUs(STALL_CHECK_US);
  }
  await client.roundTrip();
  assert.deepEqual(client.resets, []);
  clock.advanceUs(STALL_CHECK_US);
  await until(() => client.resets.length === 16);
});

test("a connection that has ended stays open while a large answer may be on its way", async (t) => {
  const { frontend, accepted, clock } = await serve(t);
  const client = new RawClient(t, frontend.address).send(WIDE_WINDOWS, windowUpdate(0, 2 ** 30), ...call(1));
  client.socket.allowHalfOpen = true;
  const [running] = await accepted();
  const draining = frontend.drain();
  running.answer(Buffer.alloc(4 * MIB));
  await once(client.socket, "end");
  clock.advanceUs(2 * LINGER_US);
  // A closed socket would answer the first with a reset, and the second would fail.
  for (let each = 0; each < 2; each++) {
    assert.ifError(await new Promise((resolve) => client.socket.write(windowUpdate(0, 1), resolve)));
  }
  clock.advanceUs(MAX_TRANSIT_US);
  await draining;
});
