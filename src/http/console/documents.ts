// The page imports these types, and both change together.

export const TASKS = [
  "chat",
  "complete",
  "rerank",
  "embed",
  "classify",
  "findEntities",
  "classifyImage",
  "embedImage",
  "transcribe",
] as const;

export type Task = (typeof TASKS)[number];

/** What the page needs to try a model, beside its configuration. */
export interface ModelUse {
  /** Those whose routes serve it, the most natural first. */
  readonly tasks: readonly Task[];
  readonly labels: readonly (readonly [output: string, labels: readonly string[]])[];
  readonly example: readonly (readonly [input: string, values: readonly unknown[]])[];
  /** All that serve. A task's route cannot ask for one of them. */
  readonly versions: readonly number[];
}
