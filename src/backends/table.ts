import { quote, StatusError } from "../base/status.ts";
import type { Backend } from "../contract/backend.ts";
import { OnnxBackend } from "./onnx/backend.ts";
import type { BackendParts } from "./parts.ts";
import { PythonBackend } from "./python/backend.ts";
import { TypeScriptBackend } from "./typescript/backend.ts";

const TO_ONNX = "Export the model to ONNX, or call it from a Python model.";

/** For Triton's backends that Despina lacks. */
const WAYS_OUT: ReadonlyMap<string, string> = new Map([
  ["tensorrt", "Serve the ONNX file that the plan was built from, or call TensorRT from a Python model."],
  ["tensorflow", TO_ONNX],
  ["openvino", TO_ONNX],
  ["fil", TO_ONNX],
]);

const IN_GENERAL =
  "It has python, typescript, onnxruntime and pytorch, and runs a Python-based backend from --backend-directory. " +
  "Backends that are shared libraries are not supported.";

/** The backends that need no file of a Python-based backend. */
export const BUILT_IN: readonly string[] = ["onnxruntime", "python", "typescript"];

export function missingBackend(name: string): StatusError {
  return new StatusError(
    "UNSUPPORTED",
    `Despina has no backend ${quote(name)}. ${WAYS_OUT.get(name) ?? IN_GENERAL}`,
  );
}

/** Returns the function that finds a backend by name. */
export function createBackends(parts: BackendParts): (name: string) => Promise<Backend> {
  const onnx = new OnnxBackend(parts);
  const python = new PythonBackend(parts);
  const typescript = new TypeScriptBackend(parts);
  return async (name) => {
    if (name === "onnxruntime") return onnx;
    if (name === "typescript") return typescript;
    if (await python.canServe(name)) return python;
    throw missingBackend(name);
  };
}
