import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { flatten, piecesOf } from "../../tensor/payload.ts";
import { cuts, cutUp, SEEDED } from "../testing/pieces.ts";
import { prefixOf } from "../wire/writer.ts";
import { Deframer } from "./deframer.ts";

function framesIn(chunks: Buffer[], deframer = new Deframer(10_000)) {
  const frames = [];
  for (const chunk of chunks) {
    deframer.push(chunk);
    for (let message = deframer.next(); message; message = deframer.next()) frames.push(message);
  }
  return frames;
}

test("messages come out whole, wherever the chunks end", () => {
  const message = fc.tuple(
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    fc.boolean(),
  );
  fc.assert(
    fc.property(fc.array(message), cuts, (messages, lengths) => {
      const wire = Buffer.concat(
        messages.flatMap(([bytes, packed]) => [prefixOf(bytes.length, packed), bytes]),
      );
      const deframer = new Deframer(10_000);
      const frames = framesIn(cutUp(wire, lengths), deframer);
      assert.deepEqual(
        frames.map(({ bytes, compressed }) => [flatten(bytes), compressed]),
        messages,
      );
      assert.ok(deframer.isEmpty);
    }),
    SEEDED,
  );
});

test("a message over the limit is refused at its prefix", () => {
  assert.deepEqual(framesIn([prefixOf(10_000, false)]), []);
  assert.throws(() => framesIn([prefixOf(10_001, false)]), { code: "RESOURCE_EXHAUSTED" });
  assert.throws(() => framesIn([prefixOf(2 ** 32 - 1, false)]), { code: "RESOURCE_EXHAUSTED" });
});

test("a message sent byte by byte is not kept as an object for each byte", () => {
  const wire = Buffer.concat([prefixOf(4096, false), Buffer.alloc(4096)]);
  const [{ bytes }] = framesIn(cutUp(wire, Array(wire.length).fill(1)));
  assert.equal(piecesOf(bytes).length, 4);
});
