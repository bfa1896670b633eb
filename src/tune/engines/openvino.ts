import { readFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { findModelFile } from "../../backends/onnx/graph.ts";
import { PYTHON_FOLDER } from "../../backends/python/code.ts";
import { invalid } from "../../base/status.ts";
import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { cloneConfig } from "../../config/written-zero.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { Engine, EngineInput, Variant } from "./engine.ts";
import { openPython } from "./python.ts";
import { setParameter } from "./threads.ts";

const REQUIREMENTS = join(PYTHON_FOLDER, "backends", "openvino", "requirements.txt");

const NEEDS_OPENVINO =
  "The server needs OpenVINO. On another machine or in an image, run 'python3 -m pip install openvino', " +
  "or start with --python-install-requirements.";

/** The parameters that only the ONNX backend reads. */
const OF_ONNX_RUNTIME =
  /^(int(ra|er)_op_thread_count|execution_mode|enable_mem_(arena|pattern))$|^(session|memory)\./;

export const OPENVINO_FP32: Engine = {
  name: "openvino-fp32",
  make: (input, abort) => onOpenVino("FP32", input, abort),
};

export const OPENVINO_BF16: Engine = {
  name: "openvino-bf16",
  async make(input, abort) {
    if (!/\b(avx512|amx)_bf16\b/.test(await readFile("/proc/cpuinfo", "utf8").catch(() => ""))) {
      throw invalid("this CPU has no BF16 instructions (AVX-512 BF16 or AMX)");
    }
    const variant = await onOpenVino("BF16", input, abort);
    const note = "Serve it on CPUs that have AVX-512 BF16 or AMX. On others it gains nothing.";
    return { ...variant, notes: [...variant.notes, note] };
  },
};

async function onOpenVino(
  precision: string,
  input: EngineInput,
  abort: AbortSignal,
): Promise<Omit<Variant, "name">> {
  const { model } = input;
  const file = relative(join(model.directory, String(model.version)), await findModelFile(model));
  // Now, so that the server that tries the variant finds OpenVINO.
  await using _python = await openPython("openvino", REQUIREMENTS, input, abort);
  return { files: [], notes: [NEEDS_OPENVINO], configure: (given) => configured(given, file, precision) };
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
