// The parts of the server's documents that the page reads.

export type * from "../../src/lifecycle/rollout/documents.ts";
export type * from "../../src/service/console/documents.ts";
export type * from "../../src/tracing/documents.ts";

export interface TensorConfig {
  readonly name: string;
  readonly data_type: string;
  readonly dims: readonly number[];
  readonly optional?: boolean;
}

export interface StepConfig {
  readonly model_name: string;
  /** From the model's tensors to the ensemble's. */
  readonly input_map: Readonly<Record<string, string>>;
  readonly output_map: Readonly<Record<string, string>>;
}

export interface ModelConfig {
  readonly name: string;
  readonly max_batch_size: number;
  readonly input: readonly TensorConfig[];
  readonly output: readonly TensorConfig[];
  readonly model_transaction_policy?: { readonly decoupled: boolean };
  readonly sequence_batching?: object;
  readonly ensemble_scheduling?: { readonly step: readonly StepConfig[] };
}
