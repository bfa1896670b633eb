import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { StatusError } from "../../base/status.ts";
import { MAX_BACKLOG_BYTES } from "../../flow/client.ts";
import { framed, roundTrip, serialized, until } from "../testing/client.ts";
import { MIB, method, request, serve } from "../testing/serve.ts";
import { MAX_IN_FLIGHT } from "./model-stream-infer.ts";

const WANT_FINAL = {
  triton_enable_empty_final_response: { parameterChoice: { case: "boolParam", value: true } },
};
const WORD = Buffer.from("word");

const idsOf = (call) => call.messages.map(({ inferResponse }) => inferResponse.id);
const summaryOf = (call) =>
  call.messages.map(({ errorMessage, inferResponse: { id, outputs, parameters } }) => [
    id,
    errorMessage || outputs.length,
    parameters.triton_final_response.parameterChoice.value,
  ]);

test("ordinary models are answered in the order of the requests, errors included", async (t) => {
  const { stream, accepted } = await serve(t);
  const call = stream().send(
    request("slow", "a"),
    request("absent", "b"),
    request("slow", "c"),
    request("echo", "d"),
  );
  const [a, c] = await accepted(3);
  c.fail(new StatusError("INTERNAL", ""));
  a.answer();
  assert.equal(await call.end().code(), "OK");
  assert.deepEqual(summaryOf(call), [
    ["a", 1, true],
    ["b", "no model 'absent'", true],
    ["c", "the model failed and gave no reason", true],
    ["d", 1, true],
  ]);
});

test("decoupled responses leave as they are made, and an empty final one only on request", async (t) => {
  const { stream, accepted } = await serve(t);
  const call = stream().send(request("decoupled", "a"), {
    ...request("decoupled", "b"),
    parameters: WANT_FINAL,
  });
  const [a, b] = await accepted(2);
  call.end();
  b.answer(WORD, false);
  await until(() => call.messages.length === 1);
  a.answer(WORD, false);
  a.finish();
  b.finish();
  assert.equal(await call.code(), "OK");
  assert.deepEqual(summaryOf(call), [
    ["b", 1, false],
    ["a", 1, false],
    ["b", 0, true],
  ]);
});

test("compressed and plain messages keep their order in both directions", async (t) => {
  const { stream } = await serve(t, { responseCompression: "high" });
  const call = stream({ "grpc-encoding": "gzip", "grpc-accept-encoding": "gzip" });
  for (const id of ["a", "c"]) {
    const large = serialized(method.modelStreamInfer, request("echo", id, Buffer.alloc(MIB)));
    call.stream.write(framed(gzipSync(large), true));
    call.send(request("echo", `after ${id}`));
  }
  assert.equal(await call.end().code(), "OK");
  assert.deepEqual(idsOf(call), ["a", "after a", "c", "after c"]);
});

test("with triton_grpc_error, a model's error ends the stream and cancels the rest", async (t) => {
  const { stream, accepted } = await serve(t);
  const call = stream({ triton_grpc_error: "true" }).send(
    request("echo", "a"),
    request("slow"),
    request("slow"),
  );
  const [, failing, later] = await accepted(3);
  failing.fail(new StatusError("NOT_FOUND", "lost"));
  assert.deepEqual([await call.ended, idsOf(call)], [{ code: "NOT_FOUND", message: "lost" }, ["a"]]);
  assert.ok(later.cancelled);
  later.finish();
});

test("unreadable bytes end the stream, after the answers to what came before", async (t) => {
  const { stream, accepted, session } = await serve(t);
  const call = stream().send(request("slow", "a"));
  call.stream.write(framed(Buffer.from([255, 255])));
  const [first] = await accepted();
  await roundTrip(session());
  first.answer();
  assert.deepEqual([await call.code(), idsOf(call)], ["INTERNAL", ["a"]]);
});

test("cancelling a stream cancels its requests, and drops the answers that wait their turn", async (t) => {
  const { stream, accepted, service } = await serve(t);
  const call = stream().send(request("slow"), request("decoupled"), request("echo", "", Buffer.alloc(MIB)));
  const [slow, decoupled] = await accepted(3);
  assert.equal(service.leases.count, 1);
  call.cancel();
  await until(() => slow.cancelled && decoupled.cancelled);
  slow.answer();
  decoupled.answer(Buffer.alloc(MIB));
  assert.equal(service.leases.count, 0);
});

test("a stream is not read while too many of its requests are unanswered", async (t) => {
  const { stream, accepted, session } = await serve(t);
  const ids = Array.from({ length: MAX_IN_FLIGHT + 2 }, (_, at) => `${at}`);
  const call = stream()
    .send(...ids.map((id) => request("slow", id)))
    .end();
  const running = await accepted(MAX_IN_FLIGHT);
  await roundTrip(session());
  assert.equal(running.length, MAX_IN_FLIGHT);
  for (let at = 0; at < ids.length; at++) (await accepted(at + 1))[at].answer();
  assert.deepEqual([await call.code(), idsOf(call)], ["OK", ids]);
});

test("a slow reader pauses its own producer and nobody else, and loses nothing", async (t) => {
  const { stream, accepted, infer } = await serve(t);
  const call = stream().send(request("decoupled")).end();
  call.stream.pause();
  const [producer] = await accepted();
  let sent = 0;
  for (; !producer.paused; sent++) producer.answer(Buffer.alloc(MAX_BACKLOG_BYTES / 16, sent), false);
  assert.equal(sent, 16);
  await infer(request("echo")).answer();
  assert.ok(producer.paused);
  call.stream.resume();
  await until(() => !producer.paused);
  producer.finish();
  assert.equal(await call.code(), "OK");
  const found = call.messages.map(({ inferResponse }) => inferResponse.rawOutputContents[0][0]);
  assert.deepEqual(found, [...Array(sent).keys()]);
});

test("a paused producer is released when its reader leaves", async (t) => {
  const { stream, accepted } = await serve(t);
  const call = stream().send(request("decoupled"));
  call.stream.pause();
  const [producer] = await accepted();
  producer.answer(Buffer.alloc(4 * MAX_BACKLOG_BYTES), false);
  assert.ok(producer.paused);
  call.cancel();
  await until(() => producer.cancelled && !producer.paused);
  producer.finish();
});
