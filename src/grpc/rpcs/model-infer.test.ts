import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { deflateSync, gzipSync } from "node:zlib";
import { CODES, StatusError } from "../../base/status.ts";
import { STALL_US } from "../../flow/budget.ts";
import { framed, roundTrip, serialized, until } from "../testing/client.ts";
import { MIB, method, request, serve } from "../testing/serve.ts";
import { STALL_CHECK_US } from "../transport/connection.ts";
import { prefixOf } from "../wire/writer.ts";

const bytesOf = (fields) => serialized(method.modelInfer, fields);
const outputOf = async (call) => Buffer.from((await call.answer()).rawOutputContents[0]);

test("a request reaches the service, and its answer the client", async (t) => {
  const { infer, service } = await serve(t);
  const { modelName, modelVersion, id, rawOutputContents } = await infer(request("echo", "r1")).answer();
  assert.deepEqual([modelName, modelVersion, id, [...rawOutputContents[0]]], ["echo", "1", "r1", [1, 2, 3]]);
  const { protocol, streaming, forwarded } = service.accepted[0].request;
  assert.deepEqual([protocol, streaming, forwarded], ["GRPC", false, undefined]);
});

test("large messages in both directions share a connection", async (t) => {
  const { infer } = await serve(t);
  const tensors = Array.from({ length: 8 }, () => randomBytes(3 * MIB));
  const found = await Promise.all(tensors.map((data) => outputOf(infer(request("echo", "", data)))));
  assert.ok(found.every((data, at) => data.equals(tensors[at])));
});

test("each code of the service is a status, with its message", async (t) => {
  const { infer, accepted } = await serve(t);
  assert.deepEqual(await infer(request("absent")).ended, { code: "NOT_FOUND", message: "no model 'absent'" });
  for (const [at, code] of CODES.entries()) {
    const call = infer(request("slow"));
    (await accepted(at + 1))[at].fail(new StatusError(code, "100% marée\n"));
    assert.deepEqual(await call.ended, { code, message: "100% marée\n" });
  }
});

test("a call that is not one whole request is refused, and the connection serves on", async (t) => {
  const { call, infer } = await serve(t);
  const good = framed(bytesOf(request("echo")));
  for (const [headers, bytes, code, words] of [
    [{}, undefined, "INTERNAL", /without a request/],
    [{}, good.subarray(0, -1), "INTERNAL", /middle of a message/],
    [{}, Buffer.from("hello"), "INTERNAL", /message prefix/],
    [{}, framed(Buffer.from([255, 255])), "INTERNAL", /not a valid protobuf/],
    [{}, framed(Buffer.from([1]), true), "INTERNAL", /names no algorithm/],
    [{ "grpc-encoding": "gzip" }, framed(Buffer.from("plain"), true), "INTERNAL", /not valid gzip/],
    [{ "grpc-encoding": "snappy" }, framed(Buffer.from([1]), true), "UNSUPPORTED", /gzip,deflate/],
    [{ "grpc-timeout": "soon" }, good, "INTERNAL", /grpc-timeout is 'soon'/],
    [{ "content-type": "application/json" }, good, "INTERNAL", /HTTP port/],
    [{ ":path": "/a.B/C" }, good, "UNSUPPORTED", /no method '\/a.B\/C'/],
  ]) {
    const found = await call(method.modelInfer, headers).end(bytes).ended;
    assert.equal(found.code, code);
    assert.match(found.message, words);
  }
  await infer(request("echo")).answer();
});

test("a message over the limit is refused at its prefix, or while it inflates", async (t) => {
  const { call, budget } = await serve(t, { maxMessageBytes: MIB });
  const announced = call(method.modelInfer);
  announced.stream.write(prefixOf(MIB + 1, false));
  assert.equal(await announced.code(), "RESOURCE_EXHAUSTED");
  const packed = framed(gzipSync(Buffer.alloc(8 * MIB)), true);
  assert.equal(
    await call(method.modelInfer, { "grpc-encoding": "gzip" }).end(packed).code(),
    "RESOURCE_EXHAUSTED",
  );
  assert.equal(budget.heldBytes, 0);
});

test("the budget is charged for bytes that came, not for bytes that were announced", async (t) => {
  const { call, budget } = await serve(t);
  const half = call(method.modelInfer);
  half.stream.write(Buffer.concat([prefixOf(60 * MIB, false), Buffer.alloc(95)]));
  await until(() => budget.heldBytes === 100);
  half.cancel();
  await until(() => budget.heldBytes === 0);
});

test("a full budget refuses newcomers until a request has been answered", async (t) => {
  const { infer, accepted } = await serve(t, { budgetBytes: MIB });
  const data = Buffer.alloc(0.75 * MIB);
  const first = infer(request("slow", "", data));
  const [held] = await accepted();
  const { code, message } = await infer(request("echo", "", data)).ended;
  assert.deepEqual([code, /--max-queued-bytes/.test(message)], ["UNAVAILABLE", true]);
  held.answer();
  await first.answer();
  await infer(request("echo", "", data)).answer();
});

test("requests may be compressed", async (t) => {
  const { call } = await serve(t);
  const data = Buffer.alloc(200_000, "tide");
  for (const [encoding, pack] of Object.entries({ gzip: gzipSync, deflate: deflateSync })) {
    const packed = framed(pack(bytesOf(request("echo", "", data))), true);
    assert.deepEqual(
      await outputOf(call(method.modelInfer, { "grpc-encoding": encoding }).end(packed)),
      data,
    );
  }
});

test("responses are compressed only for a client that accepts it", async (t) => {
  const { infer } = await serve(t, { responseCompression: "low" });
  const data = Buffer.alloc(200_000, "tide");
  for (const [accepted, used] of [
    ["identity, deflate", "deflate"],
    ["gzip", "gzip"],
    ["br", undefined],
  ]) {
    const call = infer(request("echo", "", data), { "grpc-accept-encoding": accepted });
    assert.deepEqual([await outputOf(call), call.headers["grpc-encoding"]], [data, used]);
  }
});

test("matching headers are forwarded, and the protocol's own never are", async (t) => {
  const { infer, service } = await serve(t, { forwardPattern: /t/ });
  await infer(request("echo"), { tenant: "7", user: "no", "grpc-timeout": "1H", te: "trailers" }).answer();
  assert.deepEqual(service.accepted[0].request.forwarded, [["tenant", "7"]]);
});

test("a deadline ends the call and cancels the request, whose bytes count until it ends", async (t) => {
  const { infer, accepted, clock, budget } = await serve(t);
  const call = infer(request("slow"), { "grpc-timeout": "250m" });
  const [running] = await accepted();
  clock.advanceUs(249_999);
  assert.equal(running.cancelled, false);
  clock.advanceUs(1);
  assert.deepEqual([await call.code(), running.cancelled], ["DEADLINE_EXCEEDED", true]);
  assert.ok(budget.heldBytes > 0);
  running.answer(Buffer.alloc(MIB));
  assert.equal(budget.heldBytes, 0);
});

for (const how of ["cancels", "disconnects"]) {
  test(`a client that ${how} cancels its request`, async (t) => {
    const { infer, accepted, session, service } = await serve(t);
    const call = infer(request("slow"));
    const [running] = await accepted();
    if (how === "cancels") call.cancel();
    else session().destroy();
    await until(() => running.cancelled);
    running.answer(Buffer.alloc(MIB));
    assert.equal(service.leases.count, 0);
  });
}

/** A call whose large answer has begun to leave, to a client that does not read it. */
async function unread(t, headers = {}) {
  const server = await serve(t);
  const call = server.infer(request("slow"), headers);
  call.stream.pause();
  (await server.accepted())[0].answer(Buffer.alloc(3 * MIB, 7));
  await roundTrip(server.session());
  assert.equal(server.service.leases.count, 1);
  return { ...server, call };
}

test("a response's lease lasts until its last byte has left", async (t) => {
  const { call, service } = await unread(t);
  call.stream.resume();
  assert.ok((await outputOf(call)).equals(Buffer.alloc(3 * MIB, 7)));
  assert.equal(service.leases.count, 0);
});

test("the lease of a half-sent response goes back when its client cancels", async (t) => {
  const { call, service, infer } = await unread(t);
  call.cancel();
  await until(() => service.leases.count === 0);
  await infer(request("echo")).answer();
});

test("a client that reads nothing loses its call at the deadline", async (t) => {
  const { call, service, clock } = await unread(t, { "grpc-timeout": "1S" });
  clock.advanceUs(1e6);
  await until(() => service.leases.count === 0);
  call.stream.resume();
  assert.equal(await call.code(), "RESET");
});

test("without a deadline, a stalled reader or sender is cut off, and a slow model is not", async (t) => {
  const { call, service, clock, infer, accepted, stream, budget } = await unread(t);
  const waiting = infer(request("slow"));
  const [, slow] = await accepted(2);
  const before = budget.heldBytes;
  const sender = stream();
  sender.stream.write(prefixOf(100, false));
  await until(() => budget.heldBytes > before);
  clock.advanceUs(2 * STALL_CHECK_US);
  await until(() => service.leases.count === 0);
  call.stream.resume();
  assert.deepEqual([await call.code(), await sender.code()], ["RESET", "RESET"]);
  slow.answer();
  await waiting.answer();
});

test("past the budget an unread answer loses its stream, and its connection serves on", async (t) => {
  const { infer, accepted, session, clock, budget, log } = await serve(t, { budgetBytes: 4 * MIB });
  const calls = [infer(request("slow")), infer(request("slow"))];
  for (const { stream } of calls) stream.pause();
  for (const each of await accepted(2)) each.answer(Buffer.alloc(3 * MIB, 7));
  await roundTrip(session());
  clock.advanceUs(STALL_US);
  await until(() => budget.heldBytes < 4 * MIB);
  for (const { stream } of calls) stream.resume();
  assert.deepEqual([await calls[0].code(), await calls[1].code()], ["RESET", "OK"]);
  assert.match(log.lines.join(), /warn: closing a gRPC stream.*--max-queued-bytes/);
});

test("a stalled upload gives its room to a small request, and is told why", async (t) => {
  const { call, infer, budget } = await serve(t, { budgetBytes: MIB });
  const stalled = call(method.modelInfer);
  stalled.stream.write(Buffer.concat([prefixOf(2 * MIB, false), Buffer.alloc(MIB - 5)]));
  await until(() => budget.heldBytes === MIB);
  await infer(request("echo")).answer();
  const { code, message } = await stalled.ended;
  assert.deepEqual([code, /unfinished request/.test(message)], ["UNAVAILABLE", true]);
});

for (const rpc of [method.modelInfer, method.modelStreamInfer]) {
  test(`${rpc.name} logs a fault on the way back with its stack`, async (t) => {
    const { call, accepted, log } = await serve(t);
    const failing = call(rpc).send(request("slow"));
    (await accepted())[0].answer(
      Object.create(Buffer.prototype, { length: { value: 3 }, 0: { get: () => undefined.x } }),
    );
    assert.equal(await failing.code(), "INTERNAL");
    assert.match(log.lines.join(), new RegExp(`error: .*${rpc.name} failed: \\w*Error.*\\n +at `));
  });
}

test("large typed contents are read in steps, and the requests after them keep their place", async (t) => {
  const { stream, accepted, service, budget } = await serve(t);
  const count = 2 * MIB;
  const contents = { int64Contents: Array(count).fill(5n) };
  const inputs = [{ name: "X", datatype: "INT64", shape: [BigInt(count)], contents }];
  stream().send({ modelName: "slow", id: "typed", inputs }, request("slow", "raw"));
  await until(() => budget.heldBytes >= 8 * count);
  assert.equal(service.accepted.length, 0);
  const both = await accepted(2);
  assert.deepEqual(
    both.map(({ request }) => request.id),
    ["typed", "raw"],
  );
  assert.equal(both[0].request.inputs[0].data.readBigInt64LE(8 * count - 8), 5n);
  for (const each of both) each.finish();
});
