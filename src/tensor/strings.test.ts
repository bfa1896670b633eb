import assert from "node:assert/strict";
import { test } from "node:test";
import { payloadOf } from "./payload.ts";
import { countStrings, packStrings, unpackStrings } from "./strings.ts";

const PACKED = Buffer.of(2, 0, 0, 0, 0xc3, 0xa9, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0xff);

test("each string follows its length in bytes, and text is UTF-8", () => {
  assert.deepEqual(packStrings(["é", "", Uint8Array.of(0, 0xff)]), PACKED);
  assert.deepEqual([...packStrings(["\ud800"])], [3, 0, 0, 0, 0xef, 0xbf, 0xbd]);
});

test("strings are found wherever the pieces are cut", () => {
  for (let cut = 0; cut <= PACKED.length; cut++) {
    const data = payloadOf([PACKED.subarray(0, cut), PACKED.subarray(cut)]);
    assert.deepEqual(unpackStrings(data), [Buffer.from("é"), Buffer.of(), Buffer.of(0, 0xff)]);
  }
});

test("data has a count only if it ends where a string does", () => {
  const counts = new Map([
    [0, 0],
    [6, 1],
    [10, 2],
    [16, 3],
  ]);
  for (let end = 0; end <= PACKED.length; end++)
    assert.equal(countStrings(PACKED.subarray(0, end)), counts.get(end));
  assert.equal(countStrings(Buffer.of(0xff, 0xff, 0xff, 0xff, 1)), undefined);
});
