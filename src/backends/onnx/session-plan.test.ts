import assert from "node:assert/strict";
import { test } from "node:test";
import { parse } from "../../config/testing/configs.ts";
import { sessionPlan } from "./session-plan.ts";
import { backendSettings } from "./settings.ts";

const CORES = 8;
const ON_GPU_1 = { kind: "GPU", deviceId: 1 };

const parameter = (key, value) => `parameters { key: "${key}" value { string_value: "${value}" } }`;
const accelerator = (side, name, options = {}) => {
  const entries = Object.entries(options).map(
    ([key, value]) => `parameters { key: "${key}" value: "${value}" }`,
  );
  return `optimization { execution_accelerators { ${side}_execution_accelerator { name: "${name}" ${entries.join(" ")} } } }`;
};

function plan(text, spec = {}, flags = {}) {
  const settings = backendSettings(new Map([["onnxruntime", new Map(Object.entries(flags))]]));
  return sessionPlan(
    parse(text),
    { name: "m_0", kind: "CPU", deviceId: 0, siblings: 1, ...spec },
    settings,
    CORES,
  );
}

test("instances with a session each share out the cores, and each has at least one thread", () => {
  const custom = 'model_operations { op_library_filename: "ops.so" }';
  assert.deepEqual(
    [1, 3, 20].map((siblings) => plan(custom, { siblings }).intraOpThreads),
    [8, 2, 1],
  );
});

test("instances on one session get the widest pool that does not overfill the cores when all run", () => {
  assert.deepEqual(
    [1, 2, 3, 8, 20].map((siblings) => plan("", { siblings }).intraOpThreads),
    [8, 8, 7, 2, 2],
  );
});

test("instances share a session unless each was promised a pool", () => {
  const texts = [
    "",
    ...[1, 2].map((count) => parameter("intra_op_thread_count", count)),
    parameter("execution_mode", 1),
  ];
  assert.deepEqual(
    texts.map((text) => plan(text).servesSiblings),
    [true, true, false, false],
  );
});

test("on a GPU, instances share a session unless it takes one run at a time or has a memory limit", () => {
  const texts = [
    "",
    accelerator("gpu", "tensorrt"),
    accelerator("gpu", "cuda", { gpu_mem_limit: 1024 }),
    parameter("gpu_mem_limit", 1024),
  ];
  assert.deepEqual(
    texts.map((text) => plan(text, ON_GPU_1).servesSiblings),
    [true, false, false, false],
  );
});

test("a model's thread count beats the flag's, unless the pool is said to be global", () => {
  const own = parameter("intra_op_thread_count", 3);
  const flags = { intra_op_thread_count: "5" };
  assert.equal(plan("", {}, flags).intraOpThreads, 5);
  assert.equal(plan(own, {}, flags).intraOpThreads, 3);
  assert.equal(plan(own, {}, { ...flags, "enable-global-threadpool": "1" }).intraOpThreads, 5);
});

test("Triton's optimization levels and parameters become ONNX Runtime's", () => {
  const level = (number) => plan(`optimization { graph { level: ${number} } }`).optimizationLevel;
  assert.deepEqual([-1, 0, 1, 2].map(level), [1, 99, 2, 0]);
  const given = { execution_mode: 1, enable_mem_arena: 0, "session.force_spinning_stop": 0, "memory.x": "y" };
  const found = plan(
    Object.entries(given)
      .map((pair) => parameter(...pair))
      .join(" "),
  );
  assert.deepEqual(
    [found.parallel, found.memoryArena, found.memoryPattern, found.sessionEntries, found.runEntries],
    [true, false, true, { "session.force_spinning_stop": "0" }, { "memory.x": "y" }],
  );
});

test("a CUDA graph is refused for both providers, unless it is off or the instance is on the CPU", () => {
  for (const [name, key] of [
    ["cuda", "enable_cuda_graph"],
    ["tensorrt", "trt_cuda_graph_enable"],
  ]) {
    for (const on of ["1", "true", "True"])
      assert.throws(
        () => plan(accelerator("gpu", name, { [key]: on }), ON_GPU_1),
        new RegExp(`'${key}' is not`),
      );
    assert.equal(plan(accelerator("gpu", name, { [key]: "false" }), ON_GPU_1).providers[0].options[key], "0");
    assert.deepEqual(plan(accelerator("gpu", name, { [key]: "1" })).providers, []);
  }
});

test("on a GPU, TensorRT comes before CUDA and both get the device; on the CPU there is neither", () => {
  const text =
    accelerator("gpu", "tensorrt", { precision_mode: "FP16", max_workspace_size_bytes: 64 }) +
    parameter("cudnn_conv_algo_search", 1) +
    parameter("do_copy_in_default_stream", "true");
  assert.deepEqual(plan(text, ON_GPU_1).providers, [
    { name: "TensorRT", options: { trt_max_workspace_size: "64", trt_fp16_enable: "1", device_id: "1" } },
    {
      name: "CUDA",
      options: { cudnn_conv_algo_search: "HEURISTIC", do_copy_in_default_stream: "1", device_id: "1" },
    },
  ]);
  assert.deepEqual(plan(text).providers, []);
});

test("as in Triton, an empty option is none, and a parameter beats the CUDA accelerator's option", () => {
  const cuda = accelerator("gpu", "cuda", { gpu_mem_limit: 1, use_tf32: "off", prefer_nhwc: "" });
  const text = cuda + parameter("gpu_mem_limit", 2) + parameter("arena_extend_strategy", "");
  assert.deepEqual(plan(text, ON_GPU_1).providers[0].options, {
    gpu_mem_limit: "2",
    use_tf32: "0",
    device_id: "1",
  });
  const tensorRt = accelerator("gpu", "tensorrt", { trt_engine_cache_path: "" });
  assert.deepEqual(plan(tensorRt, ON_GPU_1).providers[0].options, { device_id: "1" });
});

test("what cannot be honoured is refused", () => {
  assert.throws(() => plan(parameter("inter_op_thread_count", 5000)), /the limit is 1024/);
  assert.throws(() => plan(parameter("execution_mode", 2)), /0 \(sequential\) or 1/);
  assert.throws(() => plan(accelerator("cpu", "openvino")), /'openvino' is requested/);
  assert.throws(() => plan(accelerator("gpu", "rocm"), ON_GPU_1), /'rocm' is requested/);
  assert.throws(() => plan(accelerator("gpu", "tensorrt", { precision_mode: "FP8" }), ON_GPU_1), /'FP8'/);
  assert.throws(() => plan("", {}, { intra_op_thread_count: "many" }), /whole number/);
});
