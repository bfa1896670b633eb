import { CLASSIFICATION } from "./classification.ts";
import { EMBEDDING } from "./embedding.ts";
import { GENERATION } from "./generation.ts";
import { IMAGE_CLASSIFICATION } from "./image-classification.ts";
import { IMAGE_EMBEDDING } from "./image-embedding.ts";
import { RERANKING } from "./reranking.ts";
import type { Task } from "./task.ts";
import { TOKEN_CLASSIFICATION } from "./token-classification.ts";
import { TRANSCRIPTION } from "./transcription.ts";

/** In the order in which they are asked whether a model is theirs. */
export const TASKS: readonly Task[] = [
  IMAGE_CLASSIFICATION,
  IMAGE_EMBEDDING,
  EMBEDDING,
  RERANKING,
  CLASSIFICATION,
  TOKEN_CLASSIFICATION,
  TRANSCRIPTION,
  GENERATION,
];
