import { quote, StatusError } from "../base/status.ts";
import type { Backend } from "../contract/backend.ts";
import type { BackendParts } from "./parts.ts";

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

/** Returns the function that finds a backend by name. Each is imported at its first use, to spare memory. */
export function createBackends(parts: BackendParts): (name: string) => Promise<Backend> {
  const onnx = lazily(async () => new (await import("./onnx/backend.ts")).OnnxBackend(parts));
  const python = lazily(async () => new (await import("./python/backend.ts")).PythonBackend(parts));
  const typescript = lazily(
    async () => new (await import("./typescript/backend.ts")).TypeScriptBackend(parts),
  );
  return async (name) => {
    if (name === "onnxruntime") return onnx();
    if (name === "typescript") return typescript();
    if (await (await python()).canServe(name)) return python();
    throw missingBackend(name);
  };
}

function lazily<T>(make: () => Promise<T>): () => Promise<T> {
  let made: Promise<T> | undefined;
  return () => (made ??= make());
}
