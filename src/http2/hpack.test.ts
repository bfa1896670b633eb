import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, sensitiveHeaders } from "node:http2";
import { Duplex } from "node:stream";
import { test } from "node:test";
import fc from "fast-check";
import { SEEDED } from "../grpc/testing/pieces.ts";
import { HeaderListReader } from "./header-list.ts";
import { encodeHeaders, HpackDecoder } from "./hpack.ts";
import { CODE_BITS, decodeHuffman } from "./huffman.ts";
import { ConnectionError, ERROR, FLAG, FRAME } from "./protocol.ts";
import { frame, headers, int32, OPENING, parse, REQUEST } from "./testing/frames.ts";
import { serve } from "./testing/serve.ts";

const CODES = [];
for (let bits = 1, code = 0; bits <= 30; bits++, code *= 2) {
  for (const [symbol, length] of CODE_BITS.entries()) {
    if (length === bits) CODES[symbol] = (code++).toString(2).padStart(bits, "0");
  }
}

function huffman(text: string): Buffer {
  const bits = Array.from(text, (character) => CODES[character.charCodeAt(0)]).join("");
  return Buffer.from((bits.match(/.{1,8}/g) ?? []).map((byte) => Number.parseInt(byte.padEnd(8, "1"), 2)));
}

function fieldsOf(decoder: HpackDecoder, block: Buffer): string[][] {
  const fields = [];
  decoder.decode(block, 0, block.length, { add: ({ name, value }) => fields.push([name, value]) });
  return fields;
}

const latin1 = (min, max, length = {}) =>
  fc.string({ unit: fc.integer({ min, max }).map((code) => String.fromCharCode(code)), ...length });
const value = fc
  .oneof(fc.constantFrom("", "same"), latin1(33, 126, { size: "large" }), latin1(32, 255))
  .map((text) => text.replace(/^ +| +$|\x7f/g, ""));
const name = fc.oneof(
  fc.constantFrom("accept", "via", "x-a", "x-b"),
  fc.stringMatching(/^x-[a-z0-9_.-]{1,20}$/),
);

/** What node:http2 makes of blocks that follow a request's own fields, or "broken". */
async function decodedByNode(blocks: Buffer[]) {
  const server = createServer({ maxHeaderListPairs: 10_000 });
  const found = [];
  server.on("stream", (stream, _headers, _flags, raw) => {
    found[(stream.id - 1) / 2] = raw.slice(8);
    stream.on("error", () => {});
  });
  let output = Buffer.alloc(0);
  const isBroken = await new Promise((resolve) => {
    const socket = new Duplex({
      read() {},
      write(chunk, _encoding, done) {
        output = Buffer.concat([output, chunk]);
        const last = parse(output).frames.find(({ type }) => type === FRAME.PING || type === FRAME.GOAWAY);
        if (last) resolve(last.type === FRAME.GOAWAY);
        done();
        if (last) setImmediate(() => socket.destroy());
      },
    });
    server.on("sessionError", () => resolve(true)).emit("connection", socket);
    const requests = blocks.map((block, at) =>
      headers(1 + 2 * at, Buffer.concat([REQUEST, block]), FLAG.END_STREAM),
    );
    socket.push(Buffer.concat([OPENING, ...requests, frame(FRAME.PING, 0, 0, int32(0, 0))]));
  });
  return isBroken ? "broken" : found;
}

test("the Huffman code is complete, and every text comes back from it", () => {
  assert.equal(CODES[256], "1".repeat(30));
  fc.assert(
    fc.property(latin1(0, 255, { size: "medium" }), (text) => {
      const bytes = Buffer.concat([Buffer.of(0), huffman(text), Buffer.of(0)]);
      assert.equal(decodeHuffman(bytes, 1, bytes.length - 1), text);
    }),
    SEEDED,
  );
});

test("node:http2 has the same Huffman code and the same static table", async () => {
  const texts = Array.from({ length: 256 }, (_, code) => `a${String.fromCharCode(code)}a`).filter((text) =>
    /^a[\t -~\x80-\xff]a$/.test(text),
  );
  const coded = texts.map(huffman).flatMap((bytes) => [Buffer.of(0x0f, 60 - 15, 0x80 | bytes.length), bytes]);
  // Less content-length and transfer-encoding, which cannot be empty, and host, which node:http2 checks.
  const indexes = Array.from({ length: 47 }, (_, at) => 15 + at).filter(
    (index) => ![28, 38, 57].includes(index),
  );
  const table = Buffer.from(indexes.map((index) => 0x80 | index));
  assert.deepEqual(await decodedByNode([Buffer.concat(coded), table]), [
    texts.flatMap((text) => ["via", text]),
    fieldsOf(new HpackDecoder(), table).flat(),
  ]);
});

test("whatever bytes come, the decoder and node:http2 find the same fields, or both refuse", async () => {
  const literal = fc
    .tuple(fc.constantFrom(0x40, 0x00, 0x10), name, value, fc.boolean())
    .map(([kind, key, text, packs]) => {
      const bytes = (packs ? huffman(text.slice(0, 30)) : Buffer.from(text, "latin1")).subarray(0, 126);
      return Buffer.from([
        kind,
        key.length,
        ...Buffer.from(key),
        (packs ? 0x80 : 0) | bytes.length,
        ...bytes,
      ]);
    });
  const indexed = fc.integer({ min: 58, max: 63 }).map((index) => Buffer.of(0x80 | index));
  const block = fc
    .array(fc.oneof({ arbitrary: literal, weight: 5 }, indexed), { minLength: 1 })
    .map((parts) => Buffer.concat(parts));
  const damage = fc.option(fc.tuple(fc.nat(), fc.integer({ min: 0, max: 255 })), { freq: 2 });
  const seen = { same: 0, broken: 0 };
  await fc.assert(
    fc.asyncProperty(fc.array(block, { minLength: 1, maxLength: 3 }), damage, async (blocks, change) => {
      const last = Buffer.from(blocks.at(-1));
      if (change) last[change[0] % last.length] = change[1];
      const sent = [...blocks.slice(0, -1), last];
      const theirs = await decodedByNode(sent);
      const decoder = new HpackDecoder();
      let ours;
      try {
        ours = sent.map((each) => fieldsOf(decoder, Buffer.concat([REQUEST, each])).slice(4));
      } catch (error) {
        assert.ok(error instanceof ConnectionError && error.code === ERROR.COMPRESSION, error);
        assert.equal(theirs, "broken");
        seen.broken += 1;
        return;
      }
      // node:http2 drops a field, a request or the connection over what is good HPACK but bad HTTP.
      const isPlain = ([key, text]) =>
        /^(x-[\w.-]+|accept|via|vary|user-agent|www-authenticate)$/.test(key) &&
        !/[A-Z]/.test(key) &&
        /^(?! )[ -~\x80-\xff]*(?<! )$/.test(text);
      if (!ours.flat().every(isPlain)) return;
      assert.deepEqual(
        theirs,
        ours.map((fields) => fields.flat()),
      );
      seen.same += 1;
    }),
    SEEDED,
  );
  assert.ok(seen.same > 50 && seen.broken > 50, JSON.stringify(seen));
});

test("random bytes give fields or a COMPRESSION error, and nothing outside the block is read", () => {
  function outcome(block, around) {
    const fields = [];
    try {
      const bytes = Buffer.from([around, ...block, ...Array(300).fill(around)]);
      new HpackDecoder().decode(bytes, 1, 1 + block.length, { add: (field) => fields.push(field) });
    } catch (error) {
      assert.equal(error.code, ERROR.COMPRESSION);
      fields.push(error.message);
    }
    return fields;
  }
  fc.assert(
    fc.property(fc.uint8Array({ maxLength: 40 }), (block) =>
      assert.deepEqual(outcome(block, 0), outcome(block, 255)),
    ),
    { ...SEEDED, numRuns: 3000 },
  );
});

test("a session of node:http2 and the server read each other's headers, through evictions and repeats", async (t) => {
  const { open, served } = await serve(t, { echoes: false });
  const session = open({ headerTableSize: 100 });
  await fc.assert(
    fc.asyncProperty(fc.dictionary(name, value), fc.boolean(), async (fields, isSecret) => {
      for (let repeat = 0; repeat < 3; repeat++) {
        const request = session.request({
          ...fields,
          [sensitiveHeaders]: isSecret ? Object.keys(fields) : [],
        });
        for (const before = served.length; served.length === before; ) await new Promise(setImmediate);
        const { stream } = served.at(-1);
        const own = (all) =>
          Object.entries(all)
            .filter(([key]) => key[0] !== ":")
            .sort();
        assert.deepEqual(own(stream.headers), own(fields));
        stream.end(encodeHeaders({ ":status": "200", ...fields }));
        assert.deepEqual(own((await once(request.resume(), "response"))[0]), own(fields));
      }
    }),
    { ...SEEDED, numRuns: 100 },
  );
});

test("a repeated block is decoded once, and again when the table has changed under it", () => {
  const reader = new HeaderListReader();
  const read = (...bytes) => reader.read(Buffer.from(bytes), 0, bytes.length);
  const insert = (character) => read(0x40 | 60, 1, character.charCodeAt(0));
  insert("a");
  const first = read(0x80 | 62);
  assert.equal(read(0x80 | 62), first);
  insert("b");
  assert.deepEqual([first.headers.via, read(0x80 | 62).headers.via], ["a", "b"]);
  insert("b");
  assert.equal(read(0x80 | 63).headers.via, "b");
});

test("repeated headers are joined, spaces are kept, and no name is special", () => {
  const pairs = [
    ["x", "1"],
    ["x", " 2 "],
    ["cookie", "a"],
    ["cookie", "b"],
    ["authorization", "k"],
    ["authorization", "l"],
    ["__proto__", "p"],
  ];
  const block = Buffer.concat(pairs.map((pair) => encodeHeaders(Object.fromEntries([pair]))));
  assert.deepEqual(Object.entries(new HeaderListReader().read(block, 0, block.length).headers), [
    ["x", "1,  2 "],
    ["cookie", "a; b"],
    ["authorization", "k"],
    ["__proto__", "p"],
  ]);
});
