export const TASKS = ["embedding", "classification", "reranking"] as const;

export type Task = (typeof TASKS)[number];

/** What the user has decided about a pipeline. The model's files decide the rest. */
export interface Choices {
  readonly name: string | undefined;
  readonly task: Task | undefined;
  /** A path inside the hub model. */
  readonly onnxFile: string | undefined;
}
