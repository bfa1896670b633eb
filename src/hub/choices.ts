export const WEIGHT_FORMATS = ["onnx", "safetensors"] as const;

/** What the user has decided about a pipeline. The model's files decide the rest. */
export interface Choices {
  readonly name: string | undefined;
  /** The name of one of `TASKS`. */
  readonly task: string | undefined;
  readonly format: (typeof WEIGHT_FORMATS)[number] | undefined;
  /** A path inside the hub model. */
  readonly onnxFile: string | undefined;
  /** Whether the model's own Python code, and its pickled weights, may run. */
  readonly trustsCode: boolean;
}
