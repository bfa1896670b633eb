import { dirname, join, relative } from "node:path";
import type { BackendDescriptor } from "../descriptor.ts";
import { OnnxBackend } from "./backend.ts";
import { findModelFile } from "./graph.ts";
import { loadGraph } from "./load-graph.ts";

export const ONNX: BackendDescriptor = {
  name: "onnxruntime",
  formats: [{ filename: "model.onnx", platform: "onnxruntime_onnx" }],
  cpuInstances: 2,
  joinsBatches: true,
  optimizesGraph: true,
  refusesPythonRuntime: true,
  loneFile: { suffixes: ["_data", ".data"] },
  create: (parts) => new OnnxBackend(parts),
  async filesRead(source, abort) {
    const path = await findModelFile(source);
    const file = relative(source.directory, path);
    const { externalData } = await loadGraph(path, abort);
    return [file, ...Array.from(externalData.keys(), (data) => join(dirname(file), data))];
  },
  check: async (source, findings) => (await import("./check-version.ts")).checkVersion(source, findings),
};
