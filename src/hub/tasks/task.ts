import type { JsonFields } from "../files.ts";
import type { Models } from "../folder.ts";
import type { Source } from "../source.ts";

/** What a model's task is told from. */
export interface Clues {
  readonly paths: readonly string[];
  /** What the model's page says it does, or "". */
  readonly tag: string;
  /** The name of its class in transformers, or "". */
  readonly architecture: string;
  readonly config: JsonFields;
}

/** One thing that hub models do. Clients see the same tensors whatever the weights are. */
export interface Task {
  /** For `--task`. */
  readonly name: string;
  /** Asked only if no task before it in the table has said yes. */
  detect(clues: Clues): boolean;
  /** `graph` is the path of the ONNX file. */
  fromOnnx?(source: Source, graph: string): Promise<Models>;
  fromSafetensors(source: Source): Promise<Models>;
}
