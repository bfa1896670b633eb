import assert from "node:assert/strict";
import { test } from "node:test";
import { withDefaultsUnchecked } from "../config/defaults.ts";
import { withInstanceGroups } from "../config/instances.ts";
import { givenConfigToJson } from "../config/json.ts";
import { configOf, rewritten } from "./config-text.ts";
import { configured, settingsOf } from "./configure.ts";

const TEXT = `# The owner's words.
backend: "onnxruntime"; max_batch_size: 16 # Rows.
input [ { name: "ids" data_type: TYPE_INT64 dims: [ -1 ] } ]
output < name: "a}#" data_type: TYPE_FP32 dims: -1 dims: 4 >,
instance_group [ { count: 1 kind: KIND_CPU rate_limiter { resources { name: "R" count: 2 } } } ]
dynamic_batching {
  preferred_batch_size: [4, 8]
  priority_levels: 2 default_priority_level: 1
  priority_queue_policy { key: 1 value { max_queue_size: 9 timeout_action: DELAY } }
}
parameters: [
  { key: "intra_op_thread_count" value: { string_value: "2" } },
  { key: "mine" value: { string_value: "é\\n" 'x' } }
]
parameters { key: "other" value { string_value: "1" } }  # No line end`;

function tuned(text, changes, completion = "", variant = undefined) {
  const written = configOf(text);
  const whole = withDefaultsUnchecked(
    configOf(`${text}\n${completion}`),
    { name: "m", versionEntries: [] },
    [],
  );
  const served = withInstanceGroups(whole, { name: "", formats: [] }, { gpus: [], gpuFallback: false });
  const wanted = configured({ text, written, served }, { ...settingsOf(served), ...changes }, variant);
  const result = rewritten(text, wanted);
  assert.deepEqual(JSON.parse(givenConfigToJson(configOf(result))), JSON.parse(givenConfigToJson(wanted)));
  return result;
}

test("the present settings change no character", () => {
  assert.equal(tuned(TEXT, {}), TEXT);
});

test("everything else in the file is kept, with its comments", () => {
  const text = tuned(TEXT, { instances: 3, threads: 1, batchSize: 32, delayUs: 500, paddingPercent: 8 });
  for (const kept of ["# The owner's words.", "# Rows.", "# No line end", TEXT.split("\n")[3]])
    assert.ok(text.includes(kept), kept);
  const { instanceGroup, schedulingChoice, parameters, maxBatchSize } = configOf(text);
  assert.deepEqual(
    [maxBatchSize, instanceGroup[0].count, instanceGroup[0].rateLimiter.resources[0].name],
    [32, 3, "R"],
  );
  assert.equal(schedulingChoice.value.priorityQueuePolicy[1].maxQueueSize, 9);
  assert.deepEqual(
    Object.fromEntries(Object.entries(parameters).map(([key, { stringValue }]) => [key, stringValue])),
    {
      other: "1",
      mine: "é\nx",
      intra_op_thread_count: "1",
      "despina.pad.ids": "0",
      "despina.trim.a}#": "ids",
      "despina.max_padding_percent": "8",
    },
  );
});

test("a smaller batch is a preferred size, so clients can send as many rows as before", () => {
  const { maxBatchSize, schedulingChoice } = configOf(tuned(TEXT, { batchSize: 2 }));
  assert.deepEqual([maxBatchSize, schedulingChoice.value.preferredBatchSize], [16, [2]]);
});

test("a model with no file gets only what changes, unless another engine would complete it", () => {
  const completion = 'backend: "onnxruntime" input { name: "x" data_type: TYPE_FP32 dims: [2] }';
  assert.equal(
    tuned("", { instances: 4, threads: 1 }, completion),
    '# Tuned:\ninstance_group { count: 4 }\nparameters { key: "intra_op_thread_count" value { string_value: "1" } }\n',
  );
  const variant = { configure: (config) => Object.assign(config, { backend: "openvino" }) };
  const text = tuned("", { instances: 2, threads: 2 }, completion, variant);
  assert.match(text, /max_batch_size: 0\n.*name: "x".*"INFERENCE_NUM_THREADS" value \{ string_value: "4"/s);
});
