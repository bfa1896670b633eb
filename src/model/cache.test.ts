import assert from "node:assert/strict";
import { test } from "node:test";
import { invalid } from "../base/status.ts";
import { BLANK_REQUEST, discard, errorResponse } from "../contract/inference.ts";
import { Memory, tensor, valuesOf } from "../scheduling/testing/calls.ts";
import { cacheKey, ResponseCache } from "./cache.ts";

const answer = (Y) => new Memory().response({ Y });
/** Two small responses fit, and three do not. */
const ROOM_FOR_TWO = 1200;

test("the least recently used response goes first, whichever model it is of", () => {
  const cache = new ResponseCache(ROOM_FOR_TWO);
  const [a, b] = [cache.openModelCache(), cache.openModelCache()];
  a.put("key", answer(1));
  b.put("key", answer(2));
  a.get("key");
  a.put("other", answer(3));
  assert.deepEqual(valuesOf(a.get("key").outputs), { Y: 1 });
  assert.equal(b.get("key"), undefined);
  a[Symbol.dispose]();
  assert.equal(cache.bytes, 0);
});

test("a cached response does not depend on its worker's memory", () => {
  const modelCache = new ResponseCache(ROOM_FOR_TWO).openModelCache();
  const response = answer(7);
  modelCache.put("key", response);
  discard(response);
  assert.deepEqual(valuesOf(modelCache.get("key").outputs), { Y: 7 });
  assert.equal(modelCache.get("key").lease, undefined);
});

test("a failure or a response larger than the cache is not kept, and evicts nothing", () => {
  const modelCache = new ResponseCache(ROOM_FOR_TWO).openModelCache();
  modelCache.put("small", answer(1));
  modelCache.put("failed", errorResponse(invalid("no")));
  modelCache.put("large", answer(tensor("Y", 1, [ROOM_FOR_TWO])));
  assert.deepEqual(["small", "failed", "large"].filter(modelCache.get), ["small"]);
});

test("the key covers all that decides an answer, and no order or id", () => {
  const keyOf = (fields) => cacheKey({ ...BLANK_REQUEST, ...fields });
  const [x, z] = [tensor("X", 1, [1, 2]), tensor("Z", 2)];
  const differing = [
    ...[
      x,
      tensor("X", 2, [1, 2]),
      tensor("X", 1, [2, 1]),
      { ...x, datatype: "UINT32" },
      { ...x, name: "Z" },
    ].map((input) => ({ inputs: [input] })),
    ...[1, 1n, "1"].map((value) => ({ inputs: [x], parameters: new Map([["p", value]]) })),
    { inputs: [x], outputs: ["Y"] },
  ];
  assert.equal(new Set(differing.map(keyOf)).size, differing.length);
  assert.equal(
    keyOf({ inputs: [x, z], outputs: ["A", "B"], id: "one" }),
    keyOf({ inputs: [z, x], outputs: ["B", "A"], id: "two" }),
  );
});
