import type { BackendDescriptor } from "../descriptor.ts";
import { OnnxBackend } from "./backend.ts";

export const ONNX: BackendDescriptor = {
  name: "onnxruntime",
  formats: [{ filename: "model.onnx", platform: "onnxruntime_onnx" }],
  cpuInstances: 2,
  joinsBatches: true,
  optimizesGraph: true,
  refusesPythonRuntime: true,
  loneFile: { suffixes: ["_data", ".data"] },
  create: (parts) => new OnnxBackend(parts),
  check: async (source, findings) => (await import("./check-version.ts")).checkVersion(source, findings),
};
