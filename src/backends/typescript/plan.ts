/** What the backend and its processes send each other. */
import type { InputSpecs, ModelContext, OutputSpecs } from "../../api/model.ts";

/** What the compiler gives. */
export interface Compiled {
  /** One module, with its source map. */
  readonly code: string;
  readonly errors: readonly string[];
  readonly warnings: readonly string[];
}

/** The result of "declare". */
export interface Declaration {
  readonly inputs: InputSpecs;
  readonly outputs: OutputSpecs;
  readonly maxBatchSize: number | undefined;
  readonly streams: boolean;
}

/** The settings of "initialize". */
export interface InstanceSettings {
  readonly context: Omit<ModelContext, "log" | "metrics">;
  /** Whether tensors have a batch dimension. */
  readonly batches: boolean;
}
