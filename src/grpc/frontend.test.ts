import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { test } from "node:test";
import { LINGER_US } from "../http2/connection.ts";
import { roundTrip, until } from "./testing/client.ts";
import { MIB, method, request, serve } from "./testing/serve.ts";
import { prefixOf } from "./wire/writer.ts";

const portOf = ({ address }) => Number(address.split(":")[1]);

test("draining answers what has arrived, ends the rest, and waits until the answers have left", async (t) => {
  const { frontend, infer, stream, call, accepted, session, open } = await serve(t);
  const unary = infer(request("slow"));
  const busy = stream().send(request("slow"));
  const idle = stream();
  const half = call(method.modelInfer);
  half.stream.write(prefixOf(100, false));
  const running = await accepted(2);
  await roundTrip(session());
  await roundTrip(open());

  let drained = false;
  const draining = frontend.drain().then(() => (drained = true));
  assert.deepEqual([await idle.code(), await half.code()], ["UNAVAILABLE", "UNAVAILABLE"]);
  await assert.rejects(once(connect(portOf(frontend), "127.0.0.1"), "connect"), { code: "ECONNREFUSED" });
  unary.stream.pause();
  for (const each of running) each.answer(Buffer.alloc(2 * MIB));
  assert.deepEqual([await busy.code(), busy.messages.length, drained], ["UNAVAILABLE", 1, false]);
  unary.stream.resume();
  assert.equal((await unary.answer()).rawOutputContents[0].length, 2 * MIB);
  await draining;
});

test("draining does not wait for a client that never speaks or never hangs up", async (t) => {
  const { frontend, clock } = await serve(t);
  const mute = connect({ port: portOf(frontend), host: "127.0.0.1", allowHalfOpen: true });
  t.after(() => mute.destroy());
  await once(mute, "data");
  const draining = frontend.drain();
  await once(mute, "end");
  clock.advanceUs(LINGER_US);
  await draining;
  assert.equal(clock.pendingTimers, 0);
});

test("disposing ends a drain, and cancels what still runs", async (t) => {
  const { frontend, infer, accepted } = await serve(t);
  const calls = [infer(request("slow")), infer(request("slow"))];
  const [answered, running] = await accepted(2);
  calls[0].stream.pause();
  answered.answer(Buffer.alloc(8 * MIB));
  await Promise.all([frontend.drain(), frontend[Symbol.asyncDispose]()]);
  assert.ok(running.cancelled);
  running.finish();
  assert.equal(await calls[1].code(), "RESET");
});

test("a port in use is named, with the flag that moves it", async (t) => {
  const { frontend } = await serve(t);
  await assert.rejects(serve(t, { port: portOf(frontend) }), /EADDRINUSE.*--grpc-port/);
});

test("a client that speaks HTTP/1 is dropped, and the server serves on", async (t) => {
  const { frontend, infer } = await serve(t);
  const socket = connect(portOf(frontend), "127.0.0.1")
    .on("error", () => {})
    .resume();
  socket.write("GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\n\r\n");
  await until(() => socket.closed);
  await infer(request("echo")).answer();
});

test("an HTTP/2 request that is not gRPC cannot pass for a success", async (t) => {
  const { call } = await serve(t);
  for (const [headers, status] of [
    [{ "content-type": "application/json" }, 415],
    [{ ":method": "PUT" }, 405],
    [{ ":path": "/a.B/C" }, 200],
  ]) {
    const refused = call(method.modelInfer, headers).end();
    await refused.ended;
    assert.equal(refused.headers[":status"], status);
  }
});

test("TCP watches an idle connection, whose client may vanish without a word", {
  skip: process.platform !== "linux",
}, async (t) => {
  const { frontend, session } = await serve(t);
  await roundTrip(session());
  const port = portOf(frontend).toString(16).toUpperCase().padStart(4, "0");
  // The state 01 is ESTABLISHED, and the timer 02 is keepalive's.
  const watched = new RegExp(`:${port} \\S+ 01 \\S+ 02:`);
  await until(() => watched.test(readFileSync("/proc/net/tcp", "latin1")));
});

test("many cancelled calls do not fail another call on the connection", async (t) => {
  const { infer, accepted, session } = await serve(t);
  const innocent = infer(request("slow"));
  const others = Array.from({ length: 1600 }, () => infer(request("slow")));
  const [first, ...running] = await accepted(1601);
  for (let at = 0; at < others.length; at += 100) {
    for (const call of others.slice(at, at + 100)) call.cancel();
    await until(() => running[at + 99].cancelled || session().destroyed);
  }
  for (const each of running) each.finish();
  first.answer();
  await innocent.answer();
});
