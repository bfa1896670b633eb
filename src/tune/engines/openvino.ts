import { join, relative } from "node:path";
import { findModelFile } from "../../backends/onnx/graph.ts";
import { invalid } from "../../base/status.ts";
import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { inputSpecs } from "../../config/tensor-specs.ts";
import { cloneConfig } from "../../config/written-zero.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import { BF16, cpuHas, VNNI } from "./cpu.ts";
import type { Engine, EngineInput, Variant } from "./engine.ts";
import { openPython } from "./python.ts";
import { INT8_NOTES, quantized } from "./quantize.ts";
import { setParameter } from "./threads.ts";

const NEEDS_OPENVINO =
  "The server needs OpenVINO. On another machine or in an image, run 'python3 -m pip install openvino', " +
  "or start with --python-install-requirements.";

/** The parameters that only the ONNX backend reads. */
const OF_ONNX_RUNTIME =
  /^(int(ra|er)_op_thread_count|execution_mode|enable_mem_(arena|pattern))$|^(session|memory)\./;

export const OPENVINO_FP32: Engine = {
  name: "openvino-fp32",
  make: async (input, abort) => onOpenVino(await ownFile(input), "FP32", input, abort),
};

export const OPENVINO_BF16: Engine = {
  name: "openvino-bf16",
  async make(input, abort) {
    if (!(await cpuHas(BF16))) throw invalid("this CPU has neither AVX-512 BF16 nor AMX");
    const variant = await onOpenVino(await ownFile(input), "BF16", input, abort);
    return { ...variant, notes: [...variant.notes, "It is fast only on a CPU with AVX-512 BF16 or AMX."] };
  },
};

export const OPENVINO_INT8: Engine = {
  name: "openvino-int8",
  async make(input, abort) {
    if (!(await cpuHas(VNNI)))
      throw invalid("this CPU has no VNNI, without which OpenVINO's int8 sums can saturate");
    const { method, file, files } = await quantized(input, abort);
    if (method === "dynamic") throw invalid("OpenVINO gains from int8 only in a convolutional network");
    const variant = await onOpenVino(file, "FP32", input, abort);
    const needsVnni =
      "Serve it only on CPUs with VNNI. On others its sums can saturate, and its answers suffer.";
    return { ...variant, files, notes: [...variant.notes, INT8_NOTES[method], needsVnni] };
  },
};

async function ownFile({ model }: EngineInput): Promise<string> {
  return relative(join(model.directory, String(model.version)), await findModelFile(model));
}

async function onOpenVino(
  file: string,
  precision: string,
  input: EngineInput,
  abort: AbortSignal,
): Promise<Omit<Variant, "name">> {
  // The server that tries the variant must find OpenVINO.
  await using _python = await openPython("openvino", input, abort);
  const isWide = inputSpecs(input.model.config).some(({ datatype }) => /^(U?INT64|UINT32)$/.test(datatype));
  const notes = [
    NEEDS_OPENVINO,
    ...(isWide ? ["OpenVINO refuses a request with an integer beyond INT32."] : []),
  ];
  return { files: [], notes, configure: (given) => configured(given, file, precision) };
}

function configured(given: ModelConfig, file: string, precision: string): ModelConfig {
  const config = cloneConfig(given);
  Object.assign(config, { backend: "openvino", platform: "", runtime: "", defaultModelFilename: file });
  if (config.optimization)
    Object.assign(config.optimization, { graph: undefined, executionAccelerators: undefined });
  for (const key of Object.keys(config.parameters)) {
    if (OF_ONNX_RUNTIME.test(key) || key === OWN_PARAMETERS.shareWorker) delete config.parameters[key];
  }
  setParameter(config, "INFERENCE_PRECISION_HINT", precision);
  return config;
}
