import assert from "node:assert/strict";
import { performServerHandshake } from "node:http2";
import { Duplex } from "node:stream";
import { test } from "node:test";
import { setImmediate as turn } from "node:timers/promises";
import fc from "fast-check";
import { cuts, cutUp, SEEDED } from "../grpc/testing/pieces.ts";
import { FrameReader } from "./frame-reader.ts";
import { ConnectionError, FLAG, FRAME } from "./protocol.ts";
import { frame, int32, OPENING, parse, REQUEST, reset, settings, windowUpdate } from "./testing/frames.ts";
import { bareServer } from "./testing/serve.ts";

const bytes = fc.uint8Array({ maxLength: 60 }).map((array) => Buffer.from(array));
const padding = fc.option(fc.integer({ min: 0, max: 20 }));
const streamId = fc.constantFrom(0, 1, 1, 1, 3, 3, 5, 2);

function padded(type, flags, id, payload, pad) {
  if (pad === null) return frame(type, flags, id, payload);
  return frame(type, flags | FLAG.PADDED, id, Buffer.concat([Buffer.of(pad), payload, Buffer.alloc(pad)]));
}

/** A good request, in any of the ways in which it can be framed. */
const request = fc.tuple(
  fc.nat(REQUEST.length),
  fc.boolean(),
  padding,
  fc.array(fc.tuple(bytes, padding), { maxLength: 4 }),
);

function framesOf([split, hasPriority, pad, body], id) {
  const first = Buffer.concat([hasPriority ? Buffer.alloc(5) : Buffer.alloc(0), REQUEST.subarray(0, split)]);
  const isWhole = split === REQUEST.length;
  const flags =
    (hasPriority ? FLAG.PRIORITY : 0) |
    (isWhole ? FLAG.END_HEADERS : 0) |
    (body.length ? 0 : FLAG.END_STREAM);
  return [
    padded(FRAME.HEADERS, flags, id, first, pad),
    ...(isWhole ? [] : [frame(FRAME.CONTINUATION, FLAG.END_HEADERS, id, REQUEST.subarray(split))]),
    ...body.map(([part, own], at) =>
      padded(FRAME.DATA, at === body.length - 1 ? FLAG.END_STREAM : 0, id, part, own),
    ),
  ];
}

const anyFrame = fc.oneof(
  fc.tuple(fc.nat(11), fc.nat(255), streamId, bytes).map((parts) => frame(...parts)),
  fc
    .tuple(fc.nat(11), fc.nat(255), streamId, fc.constantFrom(0, 4, 5, 6, 8))
    .map(([type, flags, id, length]) => frame(type, flags, id, Buffer.alloc(length, 1))),
  fc.tuple(streamId, fc.constantFrom(0, 1, 100, 2 ** 31 - 1)).map(([id, more]) => windowUpdate(id, more)),
  fc.tuple(fc.nat(7), fc.constantFrom(0, 1, 3, 20_000, 2 ** 31)).map((entry) => settings(entry)),
  streamId.map(reset),
);

const goodFrames = fc
  .array(request, { minLength: 1, maxLength: 3 })
  .map((all) => all.flatMap((each, at) => framesOf(each, 1 + 2 * at)));
/** Good requests, with other frames put between theirs. */
const anyFrames = fc
  .tuple(goodFrames, fc.array(fc.tuple(fc.nat(), anyFrame), { maxLength: 4 }))
  .map(([frames, others]) =>
    others.reduce((all, [at, other]) => all.toSpliced(at % (all.length + 1), 0, other), frames),
  );

/** What a reader reports, with the pieces of data joined. */
function eventsOf(chunks) {
  const events = [];
  const note =
    (kind) =>
    (...args) =>
      events.push([kind, ...args]);
  const reader = new FrameReader({
    ...Object.fromEntries(
      ["reset", "settings", "ping", "windowUpdate", "ignored"].map((kind) => [kind, note(kind)]),
    ),
    headers: (id, block, start, end, ends) => events.push(["headers", id, block.subarray(start, end), ends]),
    data(id, piece, windowBytes, ends) {
      const last = events.at(-1);
      const [, , before, counted] =
        last[0] === "data" && last[1] === id && !last[4] ? events.pop() : [0, 0, Buffer.alloc(0), 0];
      events.push(["data", id, Buffer.concat([before, piece]), counted + windowBytes, ends]);
    },
  });
  try {
    for (const chunk of chunks) reader.push(chunk);
  } catch (error) {
    assert.ok(error instanceof ConnectionError, error);
    events.push([error.code, error.message]);
  }
  return events;
}

/** Gives chunks to a server on a socket in memory, and returns the frames that it sends. */
async function answersOf(accept, chunks) {
  const output = [];
  const socket = new Duplex({
    read() {},
    write: (chunk, _encoding, done) => done(void output.push(Buffer.from(chunk))),
  });
  accept(Object.assign(socket, { setNoDelay() {} }));
  for (const chunk of chunks) {
    socket.push(chunk);
    await turn();
  }
  for (let quiet = 0, seen = 0; quiet < 4; quiet = seen === output.length ? quiet + 1 : 0) {
    seen = output.length;
    await turn();
  }
  const { frames, rest } = parse(Buffer.concat(output));
  assert.equal(rest.length, 0);
  return frames;
}

async function ourAnswers(chunks) {
  const server = bareServer();
  const frames = await answersOf(server.accept, chunks);
  await server.close();
  return frames;
}

async function nodesAnswers(chunks) {
  let session;
  const frames = await answersOf((socket) => {
    session = performServerHandshake(socket).on("error", () => {});
    session.on("stream", (stream) => {
      const pieces = [];
      stream.on("error", () => {}).on("data", (piece) => pieces.push(piece));
      stream.on("end", () => stream.destroyed || stream.closed || stream.end(Buffer.concat(pieces)));
    });
  }, chunks);
  // Newer versions hang up without a GOAWAY.
  if (session.destroyed) frames.push({ type: FRAME.GOAWAY, payload: int32(0, 1) });
  session.destroy();
  return frames;
}

const bodiesOf = (frames) =>
  [1, 3, 5].map((id) => {
    const own = frames.filter((each) => each.id === id && each.type === FRAME.DATA);
    return [Buffer.concat(own.map(({ payload }) => payload)), own.at(-1)?.flags];
  });
const isFatal = (frames) =>
  frames.some(({ type, payload }) => type === FRAME.GOAWAY && payload.readUInt32BE(4) !== 0);

test("any bytes give the same frames or the same error, wherever the reads end", () => {
  fc.assert(
    fc.property(anyFrames, bytes, cuts, (frames, tail, lengths) => {
      const wire = Buffer.concat([OPENING, ...frames, tail]);
      assert.deepEqual(eventsOf(cutUp(wire, lengths)), eventsOf([wire]));
    }),
    { ...SEEDED, numRuns: 1000 },
  );
});

test("however requests are framed, the server and node:http2 echo the same bodies", async () => {
  await fc.assert(
    fc.asyncProperty(goodFrames, cuts, async (frames, lengths) => {
      const wire = Buffer.concat([OPENING, ...frames]);
      const ours = bodiesOf(await ourAnswers(cutUp(wire, lengths)));
      assert.equal(ours[0][1], FLAG.END_STREAM);
      assert.deepEqual(ours, bodiesOf(await nodesAnswers([wire])));
    }),
    { ...SEEDED, numRuns: 150 },
  );
});

test("a frame of the connection ends it exactly if it ends one of node:http2", async () => {
  const types = fc.constantFrom(
    FRAME.DATA,
    FRAME.RST_STREAM,
    FRAME.SETTINGS,
    FRAME.PING,
    FRAME.WINDOW_UPDATE,
    FRAME.CONTINUATION,
    99,
  );
  const payloads = fc.oneof(
    fc.constantFrom(0, 1, 2 ** 31 - 1, 2 ** 31).map((number) => int32(number)),
    fc
      .tuple(fc.nat(6), fc.constantFrom(0, 1, 2, 16_383, 16_384, 2 ** 24, 2 ** 31))
      .map((entry) => settings(entry).subarray(9)),
    fc.nat(9).map((length) => Buffer.alloc(length)),
  );
  await fc.assert(
    fc.asyncProperty(types, payloads, async (type, payload) => {
      const wire = [OPENING, frame(type, 0, 0, payload)];
      assert.equal(isFatal(await ourAnswers(wire)), isFatal(await nodesAnswers(wire)));
    }),
    SEEDED,
  );
});

test("no frames make the server fail, lose a lease, or send on a stream that it has ended", async () => {
  await fc.assert(
    fc.asyncProperty(anyFrames, cuts, async (frames, lengths) => {
      const ended = new Set();
      for (const { type, flags, id } of await ourAnswers(
        cutUp(Buffer.concat([OPENING, ...frames]), lengths),
      )) {
        if (type <= FRAME.HEADERS) assert.ok(!ended.has(id));
        if (type === FRAME.RST_STREAM || (type <= FRAME.HEADERS && flags & FLAG.END_STREAM)) ended.add(id);
      }
    }),
    { ...SEEDED, numRuns: 600 },
  );
});
