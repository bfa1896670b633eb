import assert from "node:assert/strict";
import { test } from "node:test";
import { BACKENDS } from "../backends/table.ts";
import { withDefaults } from "./defaults.ts";
import { ensemble, filled, parse, step } from "./testing/configs.ts";

const checksum = (key) =>
  `model_repository_agents { agents { name: "checksum" parameters { key: "${key}" value: "0" } } }`;

test("the backend, platform and file name follow from whichever of them, or of the files, is there", () => {
  const onnx = ["onnxruntime", "onnxruntime_onnx", "model.onnx"];
  for (const [text, files, expected, name] of [
    ["", ["model.py"], ["python", "", "model.py"]],
    ["", ["model.py", "model.onnx/"], onnx],
    ['platform: "onnxruntime_onnx"', [], onnx],
    ['backend: "onnxruntime"', ["model.py"], onnx],
    ['default_model_filename: "model.pt"', [], ["pytorch", "pytorch_libtorch", "model.pt"]],
    ['backend: "python" default_model_filename: "a.py"', [], ["python", "", "a.py"]],
    ['backend: "abacus"', ["model.py"], ["abacus", "", ""]],
    ["", ["model.plan"], ["tensorrt", "tensorrt_plan", "model.plan"]],
    ["", [], ["abacus", "", "model.abacus"], "x.abacus"],
  ]) {
    const { backend, platform, defaultModelFilename } = filled(text, files, name);
    assert.deepEqual([backend, platform, defaultModelFilename], expected);
  }
});

test("batchers prefer full batches, and a sequence may idle for a second", () => {
  const scheduling = (text) => filled(text).schedulingChoice.value;
  assert.deepEqual(scheduling("max_batch_size: 8 dynamic_batching {}").preferredBatchSize, [8]);
  assert.deepEqual(scheduling("dynamic_batching {}").preferredBatchSize, []);
  const { maxSequenceIdleMicroseconds, strategyChoice } = scheduling(
    "max_batch_size: 2 sequence_batching { oldest {} }",
  );
  assert.deepEqual([maxSequenceIdleMicroseconds, strategyChoice.value.preferredBatchSize], [1_000_000n, [2]]);
});

test("an ensemble gets a name and a version policy, but no backend", () => {
  const { name, versionPolicy, backend, optimization } = filled(ensemble([step("a", "X", "Y")]));
  assert.deepEqual(
    [name, versionPolicy.policyChoice.value.numVersions, backend, optimization],
    ["m", 1, "", undefined],
  );
});

test("filling leaves the original alone, and filling again changes nothing", () => {
  const text = 'backend: "python" max_batch_size: 2 dynamic_batching {}';
  const folder = { name: "m", versionEntries: [] };
  const given = parse(text);
  const once = withDefaults(given, folder, BACKENDS);
  assert.deepEqual([given, withDefaults(once, folder, BACKENDS)], [parse(text), once]);
});

test("what a backend must never open is refused first", () => {
  for (const [text, message] of [
    ['name: "stranger"', /directory name 'm' for model 'stranger'/],
    ['backend: "../python"', /must be a plain name/],
    [
      'backend: "python" default_model_filename: "../../x.py"',
      /default_model_filename: .* outside model directory/,
    ],
    ['output { label_filename: "/labels" }', /output\[0\].label_filename: .* outside/],
    ['output { label_filename: "..\\\\labels" }', /outside/],
    [
      'model_warmup { inputs { key: "X" value { input_data_file: "../../x" } } }',
      /input_data_file: .* outside/,
    ],
    ['sequence_batching { state { initial_state { data_file: "../../x" } } }', /data_file: .* outside/],
    ['backend: "onnxruntime" platform: "pytorch_libtorch"', /goes with 'onnxruntime_onnx'/],
    ['platform: "abacus"', /unexpected platform type 'abacus'/],
    ['platform: "ensemble"', /must list its steps/],
    ["ensemble_scheduling {}", /needs platform: "ensemble"/],
    ['model_repository_agents { agents { name: "../sh" } }', /cannot be the name of an agent/],
    [checksum("1/model.py"), /failed to parse key: 1.model.py/],
    [checksum("CRC:1/model.py"), /Unsupported checksum algorithm: CRC/],
    [checksum("MD5:../other/1/model.py"), /outside model directory/],
  ]) {
    assert.throws(() => filled(text), { code: "INVALID_ARG", message });
  }
  assert.throws(() => filled("", ["weights.bin"]), /Could not determine backend/);
});
