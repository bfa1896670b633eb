import { quote, StatusError } from "../base/status.ts";
import { TENSORRT_PLATFORM } from "../config/backend-traits.ts";
import type { Backend } from "../contract/backend.ts";
import type { BackendDescriptor } from "./descriptor.ts";
import { FIL } from "./fil/descriptor.ts";
import { LLAMA } from "./llama/descriptor.ts";
import { MLFLOW } from "./mlflow.ts";
import { ONNX } from "./onnx/descriptor.ts";
import { OPENVINO } from "./openvino.ts";
import type { BackendParts } from "./parts.ts";
import { findBackendFile } from "./python/code.ts";
import { PYTHON } from "./python/descriptor.ts";
import { PYTORCH } from "./pytorch.ts";
import { SKLEARN } from "./sklearn.ts";
import { TENSORFLOW } from "./tensorflow.ts";
import { TYPESCRIPT } from "./typescript/descriptor.ts";
import { VLLM } from "./vllm/descriptor.ts";

/**
 * In the order in which Triton prefers their files. Those that Despina lacks are here too, so that their
 * models are refused under their own names.
 */
export const BACKENDS: readonly BackendDescriptor[] = [
  TENSORFLOW,
  {
    name: "tensorrt",
    formats: [{ filename: "model.plan", platform: TENSORRT_PLATFORM, isDirectory: false }],
    alternative: "Serve the ONNX file that the plan was built from, or call TensorRT from a Python model.",
  },
  ONNX,
  OPENVINO,
  PYTORCH,
  PYTHON,
  TYPESCRIPT,
  LLAMA,
  MLFLOW,
  SKLEARN,
  FIL, // After those whose models may have a model.txt as their data.
  VLLM,
];

export const BUILT_IN: readonly string[] = BACKENDS.filter(({ check }) => check).map(({ name }) => name);

/** Any other name may be that of a user's Python-based backend. */
export function backendNamed(name: string): BackendDescriptor {
  return BACKENDS.find((backend) => backend.name === name) ?? { name, formats: [] };
}

/** The one that runs the models which name it. */
export async function findBackend(name: string, directory: string | undefined): Promise<BackendDescriptor> {
  const backend = backendNamed(name);
  const mayBeUsers = backend.givesWay || !backend.create;
  const file = directory && mayBeUsers && (await findBackendFile(name, directory));
  if (!file || file === (await findBackendFile(name, undefined))) return backend;
  // The names of Triton's files and platforms hold for a user's code too, but what ours can run does not.
  return backend.givesWay ? { name, formats: [] } : { ...backend, check: undefined, cpuOnly: undefined };
}

/** `BACKENDS`, without the defaults and rules of those that a user's backends replace. */
export function findBackends(directory: string | undefined): Promise<BackendDescriptor[]> {
  return Promise.all(BACKENDS.map(({ name }) => findBackend(name, directory)));
}

export function missingBackend({ name, alternative }: BackendDescriptor): StatusError {
  const inGeneral =
    `It has ${BUILT_IN.join(", ")}, and runs a Python-based backend from --backend-directory. ` +
    "Backends that are shared libraries are not supported.";
  return new StatusError("UNSUPPORTED", `Despina has no backend ${quote(name)}. ${alternative ?? inGeneral}`);
}

/** Returns the function that finds a backend by name. Each is created at its first use. */
export function createBackends(parts: BackendParts): (name: string) => Promise<Backend> {
  const created = new Map<unknown, Backend>();
  return async (name) => {
    const descriptor = await findBackend(name, parts.backendDirectory);
    if (!descriptor.create && !(await findBackendFile(name, parts.backendDirectory)))
      throw missingBackend(descriptor);
    const { create = PYTHON.create } = descriptor;
    const backend = created.get(create) ?? create(parts);
    created.set(create, backend);
    return backend;
  };
}
