import assert from "node:assert/strict";
import { test } from "node:test";
import { payloadOf } from "../../tensor/payload.ts";
import { decodeEntry, encodeEntry } from "./entry.ts";

const response = (data) => ({
  outputs: [
    { name: "Y", datatype: "UINT8", shape: [1, 3], data },
    { name: "none", datatype: "FP32", shape: [0], data: Buffer.alloc(0) },
  ],
  parameters: new Map<string, unknown>([
    ["a", 2n ** 63n - 1n],
    ["b", Infinity],
    ["c", "1"],
    ["d", false],
  ]),
  error: undefined,
  lease: undefined,
});
const entry = encodeEntry("key", response(payloadOf([Buffer.of(1), Buffer.of(2, 3)])));

test("an entry gives back its outputs, and its parameters with their types", () => {
  assert.deepEqual(decodeEntry("key", entry), response(Buffer.of(1, 2, 3)));
});

test("an entry with any byte changed or cut off, or under another key, is none", () => {
  assert.equal(decodeEntry("other", entry), undefined);
  for (let at = 0; at < entry.length; at++) {
    const damaged = Buffer.from(entry);
    damaged[at] ^= 1;
    assert.equal(decodeEntry("key", damaged), undefined);
    assert.equal(decodeEntry("key", entry.subarray(0, at)), undefined);
  }
});
