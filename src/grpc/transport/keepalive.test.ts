import assert from "node:assert/strict";
import { once } from "node:events";
import { constants } from "node:http2";
import { connect } from "node:net";
import { test } from "node:test";
import { roundTrip, until } from "../testing/client.ts";
import { request, serve } from "../testing/serve.ts";

test("the server pings only while a call is open, and only so often without data", async (t) => {
  const { session, clock, stream } = await serve(t, { keepalive: { timeMs: 1000 } });
  let pings = 0;
  session().on("ping", () => pings++);
  async function pingsAfter(seconds: number) {
    for (let second = 0; second < seconds; second++) {
      await roundTrip(session());
      clock.advanceUs(1e6);
      await roundTrip(session());
    }
    return pings;
  }
  assert.equal(await pingsAfter(2), 0);
  const call = stream();
  assert.equal(await pingsAfter(4), 2);
  call.send(request("echo"));
  await until(() => call.messages.length === 1);
  assert.equal(await pingsAfter(1), 3);
});

test("a connection that does not answer a ping is closed", async (t) => {
  const keepalive = { timeMs: 1000, timeoutMs: 500, permitWithoutCalls: true };
  const { frontend, clock, log } = await serve(t, { keepalive });
  const mute = connect(Number(frontend.address.split(":")[1]), "127.0.0.1");
  await once(mute, "data");
  clock.advanceUs(1_499_999);
  assert.deepEqual(log.lines, []);
  clock.advanceUs(1);
  await once(mute, "close");
  assert.match(log.lines.join(), /--grpc-keepalive-timeout/);
});

test("pings that come too often draw too_many_pings, and timely ones do not", async (t) => {
  const keepalive = { permitWithoutCalls: true, minPingIntervalMs: 1000, maxPingStrikes: 1 };
  const { session, clock } = await serve(t, { keepalive });
  const ping = () => new Promise((resolve) => session().ping(resolve));
  await once(session(), "connect");
  const goaway = once(session(), "goaway");
  for (let timely = 0; timely < 4; timely++) {
    clock.advanceUs(1e6);
    assert.equal(await ping(), null);
  }
  assert.equal(await ping(), null);
  await ping();
  const [code, , why] = await goaway;
  assert.deepEqual([code, `${why}`], [constants.NGHTTP2_ENHANCE_YOUR_CALM, "too_many_pings"]);
});

test("an old connection is told to go away, and its calls have the grace period", async (t) => {
  const keepalive = { maxConnectionAgeMs: 1000, maxConnectionAgeGraceMs: 500 };
  const { session, clock, infer, accepted } = await serve(t, { keepalive });
  const [timely, late] = [infer(request("slow")), infer(request("slow"))];
  const running = await accepted(2);
  clock.advanceUs(1_499_999);
  await once(session(), "goaway");
  running[0].answer();
  await timely.answer();
  clock.advanceUs(1);
  assert.equal(await late.code(), "RESET");
  running[1].finish();
});
