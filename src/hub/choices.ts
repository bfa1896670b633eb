/** Those of tasks/table.ts, for the command line, which must not load every task at each start. */
export const TASK_NAMES = [
  "image-classification",
  "image-embedding",
  "embedding",
  "reranking",
  "classification",
  "token-classification",
  "transcription",
  "generation",
] as const;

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
