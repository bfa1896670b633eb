import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { configFromJson, configToJson, MAX_JSON_CHARACTERS } from "./json.ts";
import { anyConfig } from "./testing/arbitrary.ts";
import { parse } from "./testing/configs.ts";

test("JSON shows defaults, names enums, and writes numbers bare, exact and short", () => {
  const json = configToJson(
    parse(
      "sequence_batching { max_sequence_idle_microseconds: 18446744073709551615 direct { minimum_slot_utilization: 0.1 } } input {}",
    ),
  );
  assert.match(json, /"max_sequence_idle_microseconds":18446744073709551615\b/);
  const { sequence_batching, input, parameters, optimization } = JSON.parse(json);
  assert.deepEqual(sequence_batching.direct, {
    max_queue_delay_microseconds: 0,
    minimum_slot_utilization: 0.1,
  });
  assert.deepEqual(
    [input[0].data_type, input[0].dims, parameters, optimization],
    ["TYPE_INVALID", [], {}, undefined],
  );
});

test("any configuration survives the round trip", () => {
  fc.assert(
    fc.property(anyConfig, (config) => assert.deepEqual(configFromJson(configToJson(config)), config)),
    { seed: 1 },
  );
});

test("the looser forms that Triton reads mean the same", () => {
  const json = `\ufeff{"maxBatchSize": "4",\r\n\t"optimization": null,
    "input": {"data_type": "type_fp32", "dims": "-1", "optional": "true"}, "instance_group": [{"kind": 2}]}`;
  const text =
    "max_batch_size: 4 input { data_type: TYPE_FP32 dims: -1 optional: true } instance_group { kind: KIND_CPU }";
  assert.deepEqual(configFromJson(json), parse(text));
});

test("a mistake is named, and depth and size are bounded", () => {
  for (const [json, message] of [
    ['{"input": [{"dim": 1}]}', /unknown field 'dim' in input\[0\]; did you mean 'dims'/],
    ['{"input": [{"data_type": "FP32"}]}', /input\[0\].data_type cannot be 'FP32'; did you mean TYPE_FP32/],
    ['{"max_batch_size": 1.5}', /max_batch_size/],
    ["[]", /must be an object/],
    ["", /JSON/],
    [`{"name": ${"[".repeat(100_000)}${"]".repeat(100_000)}}`, /name/],
    [" ".repeat(MAX_JSON_CHARACTERS + 1), /the limit is/],
  ]) {
    assert.throws(() => configFromJson(json), { code: "INVALID_ARG", message });
  }
});

test("a key that JavaScript treats specially is kept like any other", () => {
  const config = configFromJson(configToJson(parse('metric_tags { key: "__proto__" value: "a" }')));
  assert.deepEqual(Object.entries(config.metricTags), [["__proto__", "a"]]);
});
