import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { BACKENDS, backendNamed } from "../backends/table.ts";
import { StatusError } from "../base/status.ts";
import { withDefaults } from "./defaults.ts";
import { withInstanceGroups } from "./instances.ts";
import { anyConfig } from "./testing/arbitrary.ts";
import { ensemble, filled, step, tensorSpec, validated, X_TO_Y } from "./testing/configs.ts";
import { configProblems } from "./validate.ts";

const input = (fields) => tensorSpec("input", "X", fields);
const batching = (fields) => `max_batch_size: 4 dynamic_batching { ${fields} }`;
const sequences = (fields) => `max_batch_size: 4 sequence_batching { ${fields} }`;
const control = (name, fields) => `control_input { name: "${name}" control { ${fields} } }`;
const state = (fields = "") =>
  `state { input_name: "S" output_name: "T" data_type: TYPE_INT32 dims: [-1, 2] ${fields} }`;
const initial = (fields) => sequences(state(`initial_state { name: "i" ${fields} }`));
const warmup = (fields, size = 1) =>
  `${input("dims: [-1, 2]")} model_warmup { batch_size: ${size} inputs { key: "X" value { ${fields} } } }`;
const ZEROS = "data_type: TYPE_INT32 zero_data: true";
const A = step("a", "X", "Y");

/** Each has exactly one problem. */
const INVALID = {
  tensors: [
    ["max_batch_size: -1", /^max_batch_size: must be non-negative/],
    ['input { name: "X" dims: 1 }', /^input\[0\].data_type: /],
    ["output { data_type: TYPE_BOOL dims: 1 }", /^output\[0\].name: /],
    [input(""), /must specify 'dims'/],
    [input("dims: [1, 0]"), /has the size 0/],
    [input("dims: [4294967296, 4294967296]"), /has more than/],
    [input("dims: 4 reshape { shape: 3 }"), /different size for dims and reshape: \[4\] and \[3\]/],
    [input("dims: [2, -1] reshape { shape: [-1, 2] }"), /different size/],
    [input("dims: -1 reshape { shape: 1 }"), /number of variable-size dimensions/],
    [input("dims: 1 reshape {}"), /empty reshape for non-batching model/],
    [input("dims: 1 format: FORMAT_NCHW"), /require 3 dims/],
    [input("dims: 1 is_shape_tensor: true"), /only TensorRT/],
    [input() + input(), /^input\[1\].name: .* declared twice/],
    [`${X_TO_Y} batch_input { data_type: TYPE_FP32 source_input: "Q" }`, /unknown source input name 'Q'/],
    [`${X_TO_Y} batch_input { data_type: TYPE_INT8 source_input: "X" }`, /TYPE_INT32 or TYPE_FP32/],
    [`${X_TO_Y} batch_output { target_name: "Q" source_input: "X" }`, /unknown target output name 'Q'/],
  ],
  batching: [
    [batching("preferred_batch_size: [4, 5]"), /preferred_batch_size\[1\]: .* <= max batch size/],
    [batching("preferred_batch_size: 0"), /must be positive/],
    [batching("priority_levels: 2"), /default_priority_level: .* \[1, 2\], not 0/],
    [
      batching("priority_levels: 1 default_priority_level: 1 priority_queue_policy { key: 2 }"),
      /\["2"\]: .* not 2/,
    ],
    [
      batching("priority_levels: 2 default_priority_level: 1 preserve_ordering: true"),
      /only one priority level/,
    ],
    [
      batching(
        "preserve_ordering: true default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 1 }",
      ),
      /DELAY reorders/,
    ],
  ],
  sequences: [
    [sequences("direct { minimum_slot_utilization: 1.5 }"), /from 0.0 to 1.0/],
    [sequences("oldest { preferred_batch_size: 5 }"), /oldest.preferred_batch_size\[0\]/],
    [sequences(control("S", "")), /START needs exactly one of/],
    [sequences(control("S", "fp32_false_true: 1")), /exactly 2 entries/],
    [sequences(control("S", "kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_FP32")), /needs a 'data_type' of/],
    [
      sequences(["S", "T"].map((name) => control(name, "int32_false_true: [0, 1]")).join(" ")),
      /more than one tensor/,
    ],
    [sequences(state() + state()), /state 'S' is declared twice/],
    [initial(`${ZEROS} dims: [1, 3]`), /fixed dims that fit \[-1,2\], not \[1,3\]/],
    [initial("data_type: TYPE_INT32 dims: [1, 2]"), /'zero_data' or 'data_file'/],
    [initial("data_type: TYPE_FP32 dims: [1, 2] zero_data: true"), /the state's type, TYPE_INT32/],
    [`${sequences("")} response_cache { enable: true }`, /cannot use the response cache/],
  ],
  ensembles: [
    [ensemble([]), /must specify 'step'/],
    [ensemble([A], `${X_TO_Y} instance_group {}`), /cannot have 'instance_group'/],
    [ensemble([step("", "X", "Y")]), /step 0 .* must specify 'model_name'/],
    [ensemble([A, step("b", "X", "Y")]), /step 1 \('b'\) writes tensor 'Y', which already comes from step 0/],
    [ensemble([A, step("b", "X", "t")]), /step 1 \('b'\) writes tensor 't', which is unused/],
    [
      ensemble([step("a", { X: "X", W: "t" }, "Y")]),
      /input_map\["W"\]: step 0 \('a'\) reads tensor 't', which is no/,
    ],
    [ensemble([A], X_TO_Y + tensorSpec("input", "W")), /input 'W' is not used/],
    [ensemble([A], X_TO_Y + tensorSpec("output", "Z")), /output 'Z' is not written/],
    [
      ensemble([step("a", { X: "X", W: "Y" }, "t"), step("b", "t", "Y")]),
      /a cycle: step 1 .* 't' from step 0/,
    ],
    [ensemble([step("a", { X: "X", W: "Y" }, "Y")]), /a cycle: .* 'Y' from itself/],
    [ensemble(Array(257).fill(A)), /the limit is 256/],
  ],
  warmup: [
    [warmup(`${ZEROS} dims: [1, 2]`, 2), /exceeds the largest batch, 1/],
    [warmup(`${ZEROS} dims: [-1, 2]`), /a size for each variable-size dimension/],
    [warmup(`${ZEROS} dims: [1, 3]`), /has dims \[1,3\], but the model takes \[-1,2\]/],
    [warmup("data_type: TYPE_INT32 dims: [1, 2]"), /must specify 'zero_data'/],
    [`${X_TO_Y} model_warmup { batch_size: 1 }`, /lacks the input 'X'/],
  ],
  metrics: [
    ['metric_tags { key: "a-b" }', /cannot be a metric's label/],
    [
      'model_metrics { metric_control { metric_identifier { family: "f" } histogram_options { buckets: [2, 1] } } }',
      /larger than the one before/,
    ],
  ],
};

for (const [topic, cases] of Object.entries(INVALID)) {
  test(`each mistake in ${topic} is one problem, with its path`, () => {
    for (const [text, expected] of cases) {
      const problems = configProblems(filled(text)).map(({ path, message }) => `${path}: ${message}`);
      assert.ok(problems.length === 1 && expected.test(problems[0]), `${text} gave ${problems.join("\n")}`);
    }
  });
}

test("what lies just inside the rules is valid", () => {
  for (const text of [
    `max_batch_size: 1 ${input("dims: 1 reshape {}")}`,
    input("dims: [2, 3, -1] reshape { shape: [6, -1, 1] }"),
    batching("preferred_batch_size: 4 priority_levels: 1 default_priority_level: 1 preserve_ordering: true"),
    initial(`${ZEROS} dims: [5, 2]`),
    warmup(`${ZEROS} dims: [7, 2]`),
  ]) {
    assert.deepEqual(configProblems(filled(text)), []);
  }
});

test("the error names the model and lists every problem", () => {
  assert.throws(() => validated(`max_batch_size: -1 ${input("")}`), {
    code: "INVALID_ARG",
    message: /^invalid configuration of model 'm':\nmax_batch_size: .*\ninput\[0\].dims: .*$/,
  });
});

test("whatever the schema can hold is accepted or refused, and never crashes a check", () => {
  const property = fc.property(anyConfig, (config) => {
    for (const check of [
      () => withDefaults(config, { name: config.name, versionEntries: [] }, BACKENDS),
      () => withInstanceGroups(config, backendNamed(config.backend), { gpus: [0], gpuFallback: false }),
    ]) {
      try {
        check();
      } catch (refusal) {
        assert.ok(refusal instanceof StatusError, refusal);
      }
    }
    assert.ok(configProblems(config).every(({ path, message }) => path && message));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
