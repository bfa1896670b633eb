/** What the backend and its workers tell each other. */
import type { InputSpecs, ModelContext, OutputSpecs } from "../../api/model.ts";

/** A worker's answer to "load". */
export interface Declaration {
  readonly inputs: InputSpecs;
  readonly outputs: OutputSpecs;
  readonly maxBatchSize: number | undefined;
  readonly streams: boolean;
}

/** The arguments of "initialize". */
export interface InstancePlan {
  readonly context: Omit<ModelContext, "log" | "metrics">;
  /** Whether tensors have a batch dimension. */
  readonly batches: boolean;
}
