import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { copyInto, copyOf, flatten, payloadOf, piecesOf, slice } from "./payload.ts";

test("a payload reads the same however it is cut into pieces", () => {
  const piece = fc.uint8Array({ maxLength: 5 }).map((bytes) => Buffer.from(bytes));
  const property = fc.property(fc.array(piece, { maxLength: 6 }), fc.nat(), fc.nat(), (pieces, a, b) => {
    const whole = Buffer.concat(pieces);
    const payload = payloadOf(pieces);
    for (const read of [flatten(payload), copyOf(payload), Buffer.concat(piecesOf(payload))]) {
      assert.deepEqual(read, whole);
    }
    const target = Buffer.alloc(whole.length + 2);
    copyInto(payload, target, 1);
    assert.deepEqual([...target], [0, ...whole, 0]);
    const [start, end] = [a, b].map((at) => at % (whole.length + 1)).sort((x, y) => x - y);
    const part = slice(payload, start, end);
    assert.deepEqual([flatten(part), part.length], [whole.subarray(start, end), end - start]);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("a slice shares its bytes with the payload, and a copy does not", () => {
  const pieces = [Buffer.of(1, 2), Buffer.of(3, 4)];
  const view = slice(payloadOf(pieces), 1, 3);
  const copy = copyOf(pieces[0]);
  for (const piece of pieces) piece.fill(0);
  assert.deepEqual([...flatten(view), ...copy], [0, 0, 1, 2]);
});
