/** A kind of model file, and the names that go with it in a configuration. */
export interface ModelFormat {
  readonly backend: string;
  /** Empty where the backend has none of its own. Such a backend accepts any. */
  readonly platform: string;
  readonly filename: string;
  /** Absent where it may be either. */
  readonly isDirectory?: boolean;
}

export const ENSEMBLE_PLATFORM = "ensemble";
export const TENSORRT_PLATFORM = "tensorrt_plan";
export const AOTI_PLATFORM = "torch_aoti";
/** A Python model's file, and the `runtime` of a backend that is written in Python. */
export const PYTHON_FILE = "model.py";

/**
 * In Triton's order of preference. Formats that Despina cannot run are here too, so that their models
 * are refused under their backend's name.
 */
export const MODEL_FORMATS: readonly ModelFormat[] = [
  { backend: "tensorflow", platform: "tensorflow_graphdef", filename: "model.graphdef", isDirectory: false },
  {
    backend: "tensorflow",
    platform: "tensorflow_savedmodel",
    filename: "model.savedmodel",
    isDirectory: true,
  },
  { backend: "tensorrt", platform: TENSORRT_PLATFORM, filename: "model.plan", isDirectory: false },
  { backend: "onnxruntime", platform: "onnxruntime_onnx", filename: "model.onnx" },
  { backend: "openvino", platform: "", filename: "model.xml" },
  { backend: "pytorch", platform: "pytorch_libtorch", filename: "model.pt", isDirectory: false },
  { backend: "pytorch", platform: AOTI_PLATFORM, filename: "model.pt2", isDirectory: false },
  { backend: "python", platform: "", filename: PYTHON_FILE },
  { backend: "typescript", platform: "", filename: "model.ts" },
  { backend: "typescript", platform: "", filename: "model.mts" },
  { backend: "typescript", platform: "", filename: "model.js" },
  { backend: "typescript", platform: "", filename: "model.mjs" },
];
