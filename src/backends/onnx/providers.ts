import { invalid, quote, StatusError } from "../../base/status.ts";
import { stringParameter } from "../../config/parameters.ts";
import type { InstanceSpec } from "../../contract/backend.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { Entries, Provider } from "./plan.ts";

/** The parameters that are CUDA options too, and beat the accelerator's. Some number their choices. */
const CUDA_PARAMETERS: Readonly<Record<string, readonly string[]>> = {
  cudnn_conv_algo_search: ["EXHAUSTIVE", "HEURISTIC", "DEFAULT"],
  arena_extend_strategy: ["kNextPowerOfTwo", "kSameAsRequested"],
  gpu_mem_limit: [],
  do_copy_in_default_stream: [],
};

const TENSORRT_NAMES = new Map([
  ["max_workspace_size_bytes", "trt_max_workspace_size"],
  ["int8_calibration_table_name", "trt_int8_calibration_table_name"],
  ["int8_use_native_calibration_table", "trt_int8_use_native_calibration_table"],
]);

const GRAPH_OPTIONS = ["enable_cuda_graph", "trt_cuda_graph_enable"];

/** As in Triton, GPU accelerators mean nothing to an instance on the CPU. */
export function providersOf(config: ModelConfig, { kind, deviceId }: InstanceSpec): Provider[] {
  const accelerators = config.optimization?.executionAccelerators;
  const [onCpu] = accelerators?.cpuExecutionAccelerator ?? [];
  if (onCpu) throw unknownAccelerator(onCpu.name, "Remove 'cpu_execution_accelerator': this build has none.");
  if (kind !== "GPU") return [];

  const device = { device_id: String(deviceId) };
  const providers: Provider[] = [];
  let cuda: Entries = {};
  for (const { name, parameters } of accelerators?.gpuExecutionAccelerator ?? []) {
    if (name === "cuda") cuda = { ...cuda, ...spelledForRuntime(parameters) };
    else if (name !== "tensorrt") throw unknownAccelerator(name, "Use 'cuda' or 'tensorrt'.");
    else providers.push({ name: "TensorRT", options: { ...tensorRtOptions(parameters), ...device } });
  }
  providers.push({ name: "CUDA", options: { ...cuda, ...cudaParameters(config), ...device } });
  for (const { options } of providers) refuseGraphs(options);
  return providers;
}

/** A CUDA graph replays on the buffers of its first run, so it would leave every later request unanswered. */
function refuseGraphs(options: Entries): void {
  const key = GRAPH_OPTIONS.find((each) => (options[each] ?? "0") !== "0");
  if (key === undefined) return;
  throw new StatusError(
    "UNSUPPORTED",
    `${quote(key)} is not supported: a CUDA graph needs every request in the same buffers on the GPU. Remove it.`,
  );
}

function cudaParameters(config: ModelConfig): Entries {
  const options: Record<string, string> = {};
  for (const [key, choices] of Object.entries(CUDA_PARAMETERS)) {
    const text = stringParameter(config, key);
    if (text) options[key] = choices[Number(text)] ?? text;
  }
  return spelledForRuntime(options);
}

function tensorRtOptions({ precision_mode: precision = "FP32", ...others }: Entries): Entries {
  if (!/^(FP32|FP16|BF16|INT8)$/i.test(precision)) {
    throw invalid(
      `unsupported precision mode ${quote(precision)} is requested. Use FP32, FP16, BF16 or INT8.`,
    );
  }
  const options = Object.entries(others).map(([key, value]) => [TENSORRT_NAMES.get(key) ?? key, value]);
  if (!/FP32/i.test(precision)) options.push([`trt_${precision.toLowerCase()}_enable`, "1"]);
  return spelledForRuntime(Object.fromEntries(options));
}

/** ONNX Runtime refuses an empty value, which Triton takes for none. */
function spelledForRuntime(options: Entries): Entries {
  const numbered = (text: string): string => text.replace(/^(true|on)$/i, "1").replace(/^(false|off)$/i, "0");
  const given = Object.entries(options).filter(([, value]) => value !== "");
  return Object.fromEntries(given.map(([key, value]) => [key, numbered(value)]));
}

function unknownAccelerator(name: string, remedy: string): StatusError {
  return new StatusError(
    "UNSUPPORTED",
    `unknown Execution Accelerator ${quote(name)} is requested. ${remedy}`,
  );
}
