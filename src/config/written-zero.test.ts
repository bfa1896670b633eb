import assert from "node:assert/strict";
import { test } from "node:test";
import { configFromJson, givenConfigToJson } from "./json.ts";
import { readConfig } from "./read.ts";
import { cloneConfig, forbidsBatching } from "./written-zero.ts";

test("only a written 0 forbids batching, and it survives a copy and the JSON that a lone file is loaded with", () => {
  for (const [text, forbids] of [
    ["max_batch_size: 0", true],
    ["# max_batch_size: 0", false],
    ["max_batch_size: 2", false],
  ]) {
    const config = cloneConfig(readConfig(Buffer.from(text), "config.pbtxt"));
    assert.equal(forbidsBatching(configFromJson(givenConfigToJson(config, { name: "m" }))), forbids, text);
  }
  const forbidden = ['{"maxBatchSize":"0"}', '{"max_batch_size":null}']
    .map(configFromJson)
    .map(forbidsBatching);
  assert.deepEqual(forbidden, [true, false]);
});
