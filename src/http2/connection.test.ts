import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import fc from "fast-check";
import { until } from "../grpc/testing/client.ts";
import { cuts, inPieces, SEEDED } from "../grpc/testing/pieces.ts";
import { GOAWAY_WAIT_US } from "./connection.ts";
import { encodeHeaders } from "./hpack.ts";
import { MAX_FRAME_BYTES, MAX_HELD_BYTES, STREAM_WINDOW_BYTES } from "./limits.ts";
import { keepPiece } from "./pieces.ts";
import { ERROR, FLAG, FRAME, MAX_31_BITS, SETTING } from "./protocol.ts";
import { LARGE_FRAMES } from "./settings.ts";
import { data, frame, headers, REQUEST, repeated, reset, settings, windowUpdate } from "./testing/frames.ts";
import { serve } from "./testing/serve.ts";

const MIB = 1024 * 1024;
const get = (id) => headers(id, REQUEST, FLAG.END_STREAM);
const WIDE_OPEN = Buffer.concat([settings([SETTING.INITIAL_WINDOW_SIZE, 2 ** 30]), windowUpdate(0, 2 ** 30)]);

test("bodies larger than every window cross in both directions", async (t) => {
  const session = (await serve(t)).open();
  const bodies = [17 * MIB, 3 * MIB, 100, 0].map((length) => randomBytes(length));
  const echoed = await Promise.all(
    bodies.map((body) => buffer(session.request({ ":method": "POST" }).end(body))),
  );
  assert.ok(echoed.every((body, at) => body.equals(bodies[at])));
});

test("data in any pieces leaves in order, exactly as far as the window lets it", async (t) => {
  const { raw, accepted } = await serve(t, { echoes: false });
  const client = raw().send(settings([SETTING.INITIAL_WINDOW_SIZE, 0]), windowUpdate(0, MIB));
  let count = 0;
  const payloads = fc.array(fc.tuple(fc.uint8Array({ minLength: 1, maxLength: 80 }), cuts), {
    minLength: 1,
    maxLength: 4,
  });
  await fc.assert(
    fc.asyncProperty(
      payloads,
      fc.array(fc.integer({ min: 1, max: 50 }), { maxLength: 3 }),
      async (parts, grants) => {
        const id = 1 + 2 * count++;
        const whole = Buffer.concat(parts.map(([bytes]) => bytes));
        client.send(get(id));
        (await accepted(count)).at(-1).answer(...parts.map((part) => inPieces(...part)));
        let granted = 0;
        for (const grant of [...grants, 1000]) {
          granted += grant;
          await client.send(windowUpdate(id, grant)).roundTrip();
          assert.deepEqual(client.body(id), whole.subarray(0, granted));
        }
        await client.end(id);
      },
    ),
    { ...SEEDED, numRuns: 40 },
  );
});

test("the answers of one turn share a write, and large data is not copied", async (t) => {
  const { raw, accepted, sockets } = await serve(t, { echoes: false });
  const client = raw().send(WIDE_OPEN, repeated(33, get));
  const [large, ...small] = await accepted(33);
  await client.roundTrip();
  const [write, ...systemCalls] = ["write", "_write", "_writev"].map((name) =>
    t.mock.method([...sockets][0], name),
  );
  for (const each of small) each.answer(Buffer.from("small"));
  await client.end(65);
  assert.equal(systemCalls.flatMap(({ mock }) => mock.calls).length, 1);
  const tensor = Buffer.alloc(MIB);
  large.answer(tensor);
  await client.end(1);
  const views = write.mock.calls
    .map(({ arguments: [piece] }) => piece)
    .filter((piece) => piece.buffer === tensor.buffer);
  assert.equal(Buffer.concat(views).length, MIB);
});

test("streams take turns, so a small answer does not wait for a large one", async (t) => {
  const { raw, accepted } = await serve(t, { echoes: false });
  const client = raw().send(WIDE_OPEN, repeated(3, get));
  const served = await accepted(3);
  for (const [at, length] of [2 * MIB, 2 * MIB, 10].entries()) served[at].answer(Buffer.alloc(length));
  await client.end(3);
  const order = client.of(FRAME.DATA).map(({ id }) => id);
  assert.equal(order.slice(0, 18).join(""), "111133335511113333");
});

test("an answer without data does not wait for the connection's window", async (t) => {
  const { raw, accepted } = await serve(t, { echoes: false });
  const client = raw().send(settings([SETTING.INITIAL_WINDOW_SIZE, MIB]), get(1), get(3));
  const [large, empty] = await accepted(2);
  large.answer(Buffer.alloc(100_000));
  await client.roundTrip();
  empty.answer();
  await client.end(3);
  assert.equal(client.body(1).length, 65_535);
  await client.send(windowUpdate(0, MIB)).end(1);
  assert.equal(client.body(1).length, 100_000);
});

test("a reset frees at once the data that waits for a window", async (t) => {
  const { raw, accepted, leases } = await serve(t, { echoes: false });
  const client = raw().send(get(1));
  const [served] = await accepted();
  served.answer(Buffer.alloc(MIB), Buffer.alloc(MIB));
  await until(() => served.sentBytes === 65_535);
  served.stream.reset(ERROR.CANCEL);
  assert.deepEqual(
    [leases.count, served.droppedBytes, served.events.at(-1)],
    [0, 2 * MIB - 65_535, "closed"],
  );
  await client.roundTrip();
  assert.deepEqual(client.resets, [[1, ERROR.CANCEL]]);
});

for (const ending of ["reads on", "leaves"]) {
  test(`after a reset, data in a write keeps its lease until the client ${ending}`, async (t) => {
    const { raw, accepted, leases, sockets } = await serve(t, { echoes: false });
    const client = raw().send(WIDE_OPEN, get(1));
    client.socket.pause();
    const [served] = await accepted();
    const tensor = Buffer.alloc(64 * MIB, 7);
    served.answer(tensor, Buffer.alloc(MIB));
    await until(() => [...sockets][0].writableLength > 0);
    served.stream.reset(ERROR.CANCEL);
    assert.deepEqual([leases.count, served.droppedBytes, served.events.at(-1)], [1, MIB, "aborted"]);
    void leases.drained().then(() => tensor.fill(0)); // As the next user of shared memory would.
    if (ending === "leaves") client.socket.destroy();
    else await until(() => client.socket.resume() && client.resets.length > 0);
    await until(() => leases.count === 0);
    assert.ok(!client.body(1).includes(0));
  });
}

test("a paused stream gets no more window, and loses nothing", async (t) => {
  const { raw, accepted } = await serve(t, { paused: true, echoes: false });
  const body = randomBytes(STREAM_WINDOW_BYTES);
  const client = raw().send(headers(1), data(1, body), headers(3), data(3, body), data(3, Buffer.of(1)));
  await client.roundTrip();
  const [served] = await accepted();
  assert.deepEqual(
    [served.pieces, client.of(FRAME.WINDOW_UPDATE, 1), client.resets],
    [[], [], [[3, ERROR.FLOW_CONTROL]]],
  );
  served.stream.setPaused(false);
  assert.ok(Buffer.concat(served.pieces).equals(body));
  await client.roundTrip();
  assert.equal(client.of(FRAME.WINDOW_UPDATE, 1)[0].payload.readUInt32BE(0), STREAM_WINDOW_BYTES);
});

test("what a connection's streams hold is bounded, and the stream that passes the bound fails alone", async (t) => {
  const { raw, served } = await serve(t, { paused: true });
  // One field of 4,000 bytes goes into the table, and each request refers to it 16 times.
  const field = encodeHeaders({ x: "a".repeat(4000 - 33) }).fill(0x40, 0, 1);
  const block = Buffer.concat([REQUEST, Buffer.alloc(16, 0x80 | 62)]);
  const client = raw().send(
    headers(1, Buffer.concat([REQUEST, field])),
    repeated(4300, (id) => headers(id, block), 3),
  );
  await client.send(data(1, Buffer.alloc(MIB))).roundTrip();
  assert.equal(served.length - 1, Math.floor((MAX_HELD_BYTES - 4167) / 64_167));
  assert.deepEqual(
    [client.resets[0][1], client.resets.at(-1)],
    [ERROR.REFUSED_STREAM, [1, ERROR.ENHANCE_YOUR_CALM]],
  );
  const before = served.length;
  await client.send(reset(3), headers(9001, block)).roundTrip();
  assert.equal(served.length, before + 1);
});

test("kept pieces take memory in proportion to their bytes", () => {
  const pieces = [];
  for (const length of [1, 1, 1024, 1, 5000, 60_000])
    keepPiece(pieces, Buffer.alloc(65_536).subarray(0, length));
  assert.deepEqual(
    pieces.map((piece) => piece.buffer.byteLength),
    [2, 1024, 1, 5000, 65_536],
  );
});

test("a client that uploads much is offered large frames", async (t) => {
  const { raw, served } = await serve(t, { echoes: false });
  const client = raw().send(headers(1), data(1, Buffer.alloc(MIB)));
  await until(() => client.of(FRAME.SETTINGS).some(({ payload }) => payload.equals(LARGE_FRAMES)));
  await client.send(frame(FRAME.DATA, 0, 1, Buffer.alloc(MAX_FRAME_BYTES))).roundTrip();
  assert.equal(Buffer.concat(served[0].pieces).length, MIB + MAX_FRAME_BYTES);
});

test("frames that cross the server's reset of their stream are no fault", async (t) => {
  const { raw, accepted } = await serve(t, { echoes: false });
  const client = raw().send(headers(1));
  (await accepted())[0].answer();
  await client.end(1);
  await client
    .send(data(1, Buffer.of(1)), headers(1, encodeHeaders({ x: "1" }), FLAG.END_STREAM), reset(1))
    .roundTrip();
  assert.deepEqual([client.resets, client.goAways], [[[1, ERROR.NONE]], []]);
});

test("streams that cross the first GOAWAY are served, and those after the second are refused", async (t) => {
  const { raw, connections } = await serve(t);
  const client = raw();
  await client.roundTrip();
  connections[0].goAway();
  await client.answerPing(1);
  assert.deepEqual(client.goAways, [[MAX_31_BITS, ERROR.NONE]]);
  await client.send(headers(1)).answerPing(2);
  await client.send(get(3)).roundTrip();
  assert.deepEqual([client.goAways[1], client.resets], [[1, ERROR.NONE], [[3, ERROR.REFUSED_STREAM]]]);
  client.send(data(1, Buffer.from("late"), FLAG.END_STREAM));
  await until(() => client.socket.closed);
  assert.equal(`${client.body(1)}`, "late");
});

test("a client that ignores the first GOAWAY gets the second after a wait", async (t) => {
  const { raw, connections, clock } = await serve(t);
  const client = raw();
  await client.roundTrip();
  connections[0].goAway();
  clock.advanceUs(GOAWAY_WAIT_US - 1);
  await client.roundTrip();
  assert.equal(client.goAways.length, 1);
  clock.advanceUs(1);
  await until(() => client.socket.closed);
  assert.deepEqual(client.goAways[1], [0, ERROR.NONE]);
});
