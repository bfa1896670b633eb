import type { HttpOptions } from "../frontend.ts";

export interface SageMakerOptions extends HttpOptions {
  readonly pingMode: "ready" | "live";
  /** What /invocations runs, and as which of HTTP's routes. */
  readonly defaultModel: string | undefined;
  readonly inferenceType: "infer" | "generate" | "generate_stream";
  /** Only archives in here can be loaded. */
  readonly modelsDirectory: string;
}

export interface VertexAiOptions extends HttpOptions {
  readonly predictRoute: string;
  readonly healthRoute: string;
  /** Undefined stands for the only model. */
  readonly defaultModel: string | undefined;
}
