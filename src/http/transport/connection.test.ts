import assert from "node:assert/strict";
import { test } from "node:test";
import { head, INFER, MIB, message, start, until, X } from "../testing/rig.ts";
import { MAX_PIPELINED } from "./connection.ts";

const LIVE = "GET /v2/health/live HTTP/1.1\r\n\r\n";
const BINARY = { inputs: [X], parameters: { binary_data_output: true } };
/** More than the buffers of two sockets hold. */
const HUGE = { name: "Y", datatype: "UINT8", shape: [32 * MIB], data: Buffer.alloc(32 * MIB, "y") };

/** A client that asks for a huge answer and does not read it. */
async function stuck(rig) {
  rig.service.holdCalls();
  const wire = await rig.wire(message(INFER, BINARY));
  wire.socket.pause();
  (await rig.service.call()).respond({ outputs: [HUGE] });
  return wire;
}

test("pipelined requests are answered in their order, whichever ends first", async (t) => {
  const { service, wire } = await start(t);
  service.holdCalls();
  const client = await wire(["a", "b"].map((id) => message(INFER, { id, inputs: [X] })).join("") + LIVE);
  (await service.call(1)).respond();
  service.calls[0].respond();
  assert.deepEqual(await client.answers(3), [200, 200, 200]);
  assert.match(client.text, /"id":"a".*"id":"b"/s);
});

test("a client that leaves cancels each of its requests, whose bytes count until they end", async (t) => {
  const { service, budget, wire } = await start(t);
  service.holdCalls();
  const client = await wire(message(INFER).repeat(3));
  (await service.call(2)).respond(); // Its answer waits behind the others.
  client.socket.destroy();
  await until(() => service.calls[0].cancelled && service.calls[1].cancelled);
  assert.equal(budget.heldBytes, 2 * JSON.stringify({ inputs: [X] }).length);
  for (const call of service.calls.slice(0, 2)) call.respond();
  assert.deepEqual([budget.heldBytes, service.leases], [0, 0]);
});

test("a connection has a bound on the requests that wait on it", async (t) => {
  const { service, wire } = await start(t);
  service.holdCalls();
  const client = await wire(message(INFER).repeat(MAX_PIPELINED + 1));
  await service.call(MAX_PIPELINED - 1);
  await (await wire(LIVE)).answers(1);
  for (const call of service.calls) call.respond();
  assert.deepEqual((await client.answers(MAX_PIPELINED + 1)).slice(-2), [200, 503]);
});

test("a binary answer keeps its lease until the last byte has left", async (t) => {
  const rig = await start(t);
  const client = await stuck(rig);
  assert.equal((await rig.get("/v2/health/live")).status, 200);
  assert.equal(rig.service.leases, 1);
  client.socket.resume();
  await until(() => rig.service.leases === 0 && client.text.length > 32 * MIB);
});

test("a client that leaves in the middle of an answer gives up its lease", async (t) => {
  const rig = await start(t);
  (await stuck(rig)).socket.destroy();
  await until(() => rig.service.leases === 0 && rig.budget.heldBytes === 0);
});

test("a client that stops reading is dropped", async (t) => {
  const rig = await start(t, { timeouts: { stallMs: 100 } });
  await stuck(rig);
  await until(() => rig.service.leases === 0);
});

test("a stalled body gets 408 and an idle connection is closed, but a slow model is waited for", async (t) => {
  const { service, wire } = await start(t, { timeouts: { stallMs: 100, idleMs: 50 } });
  service.holdCalls();
  const waiting = await wire(message(INFER));
  const [stalled, idle] = [await wire(head(INFER, "Content-Length: 9"), "{"), await wire(LIVE)];
  await Promise.all([stalled.closed, idle.closed]);
  assert.deepEqual([stalled.statuses, idle.statuses], [[408], [200]]);
  service.calls[0].respond();
  await waiting.closed;
  assert.deepEqual(waiting.statuses, [200]);
});

test("a request that never ends its head, or its body, is dropped", async (t) => {
  const { wire } = await start(t, { timeouts: { headMs: 40, requestMs: 80 } });
  const clients = [await wire("POST /v2 HT"), await wire(head(INFER, "Content-Length: 9"), "{")];
  await Promise.all(clients.map((client) => client.closed));
  assert.deepEqual(
    clients.map((client) => client.statuses),
    [[408], [408]],
  );
});

test("draining closes what is idle or half sent, and answers what has arrived", async (t) => {
  const { service, budget, frontend, wire } = await start(t);
  service.holdCalls();
  const half = `${head(INFER, "Content-Length: 9")}{`;
  const others = [await wire(), await wire(LIVE), await wire("POST /v"), await wire(half)];
  await until(() => budget.heldBytes === 1);
  const busy = await wire(message(INFER).repeat(2) + half);
  await service.call(1);

  const drained = frontend.drain();
  await Promise.all(others.map((client) => client.closed));
  await assert.rejects(wire(), /ECONNREFUSED/);
  for (const call of service.calls) call.respond();
  await Promise.all([drained, busy.closed]);
  assert.deepEqual(busy.statuses, [200, 200]);
  assert.deepEqual(busy.text.match(/(?<=Connection: )\S+/g), ["keep-alive", "close"]);
  assert.ok(service.calls.every((call) => !call.cancelled));
});

test("draining waits for an answer that is still leaving", async (t) => {
  const rig = await start(t);
  const client = await stuck(rig);
  const drained = rig.frontend.drain();
  client.socket.resume();
  await Promise.all([drained, client.closed]);
  assert.ok(client.text.length > 32 * MIB);
});

test("disposing ends a drain, and cancels what is under way", async (t) => {
  const { service, frontend, wire } = await start(t);
  service.holdCalls();
  await wire(message(INFER));
  const call = await service.call();
  await Promise.all([frontend.drain(), frontend[Symbol.asyncDispose]()]);
  assert.ok(call.cancelled);
});

test("an offer to upgrade, as Java's client makes, is passed over", async (t) => {
  const { wire } = await start(t);
  const offer = message(INFER, undefined, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c");
  const client = await wire(offer);
  await client.answers(1);
  client.socket.write(offer);
  assert.deepEqual(await client.answers(2), [200, 200]);
});

test("a fault of the server is logged without the query, which may hold a key", async (t) => {
  const { service, errors, post } = await start(t);
  service.onCall = () => assert.fail("broken");
  assert.equal((await post(`${INFER}?key=secret`, { inputs: [X] })).status, 500);
  assert.match(errors.join(), /^POST \/v2\/models\/m\/infer failed: .*broken \(request_id \S+\)\n/);
});
