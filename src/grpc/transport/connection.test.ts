import assert from "node:assert/strict";
import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { ERROR, MAX_31_BITS } from "../../http2/protocol.ts";
import { RawClient } from "../../http2/testing/raw-client.ts";
import { roundTrip, TestRpc, until } from "../testing/client.ts";
import { MIB, method, request, serve } from "../testing/serve.ts";
import { QUIET_US } from "./connection.ts";

test("a call with too much metadata or too large a message fails alone", async (t) => {
  const { open, infer, accepted } = await serve(t, { maxMessageBytes: MIB });
  const session = open({ maxSendHeaderBlockLength: MIB });
  const innocent = infer(request("slow"));
  const [running] = await accepted();
  const metadata = (count) =>
    Object.fromEntries(Array.from({ length: count }, (_, at) => [`x-${at}`, "~".repeat(30_000)]));
  const { code, message } = await infer(request("echo"), metadata(3)).ended;
  assert.deepEqual([code, /metadata is larger/.test(message)], ["RESOURCE_EXHAUSTED", true]);
  assert.equal(await infer(request("echo", "", Buffer.alloc(5 * MIB))).code(), "RESOURCE_EXHAUSTED");
  await new TestRpc(session, method.modelInfer, metadata(2)).send(request("echo")).end().answer();
  running.answer();
  await innocent.answer();
});

test("connections made together are retired at different times, in the last tenth of their age", async (t) => {
  const { frontend, clock } = await serve(t, { keepalive: { maxConnectionAgeMs: 1000 } });
  const clients = Array.from({ length: 40 }, () => new RawClient(t, frontend.address));
  async function retiredAfter(us: number) {
    clock.advanceUs(us);
    await Promise.all(clients.map((client) => client.roundTrip()));
    return clients.filter(({ goAways }) => goAways.length > 0).length;
  }
  assert.deepEqual([await retiredAfter(0), await retiredAfter(899_999)], [0, 0]);
  const halfway = await retiredAfter(50_001);
  assert.ok(halfway > 0 && halfway < 40);
  assert.equal(await retiredAfter(50_000), 40);
});

test("where calls are too large to be retried, no answer leaves close to the GOAWAY", async (t) => {
  const { frontend, infer, accepted, session, clock } = await serve(t);
  const call = infer(request("slow", "", Buffer.alloc(MIB)));
  const [running] = await accepted();
  const goAway = once(session(), "goaway");
  frontend.dismiss();
  running.answer(Buffer.of(1));
  clock.advanceUs(QUIET_US - 1);
  await roundTrip(session());
  assert.ok(!session().closed);
  clock.advanceUs(QUIET_US);
  await goAway;
  assert.deepEqual(call.headers, {});
  clock.advanceUs(1);
  await call.answer();
});

test("a drain sends both GOAWAY frames without waiting for the client", async (t) => {
  const { frontend } = await serve(t);
  const client = new RawClient(t, frontend.address);
  await client.roundTrip();
  await frontend.drain();
  await until(() => client.socket.closed);
  assert.deepEqual(client.goAways, [
    [MAX_31_BITS, ERROR.NONE],
    [0, ERROR.NONE],
  ]);
});

test("a plain HTTP/2 client is told where to go", async (t) => {
  const { session } = await serve(t);
  assert.match(`${await buffer(session().request({ ":path": "/v2" }))}`, /takes only gRPC.*HTTP port/);
  assert.equal((await buffer(session().request({ ":method": "HEAD" }))).length, 0);
});

test("a call that is cancelled while its answers are compressed gives everything back", async (t) => {
  const { stream, accepted, service, budget, session } = await serve(t, { responseCompression: "high" });
  const call = stream({ "grpc-accept-encoding": "gzip" }).send(request("decoupled"));
  const [producer] = await accepted();
  for (let each = 0; each < 3; each++) producer.answer(Buffer.alloc(8 * MIB), false);
  call.cancel();
  await roundTrip(session());
  producer.finish();
  await until(() => service.leases.count + budget.heldBytes === 0);
  assert.ok(producer.cancelled);
});
