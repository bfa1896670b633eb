import { CLASSIFICATION } from "./classification.ts";
import { EMBEDDING } from "./embedding.ts";
import { RERANKING } from "./reranking.ts";
import type { Task } from "./task.ts";

/** In the order in which they are asked whether a model is theirs. */
export const TASKS: readonly Task[] = [
  // Text
  EMBEDDING,
  RERANKING,
  CLASSIFICATION,
  // Images
  // Speech and generation
];
