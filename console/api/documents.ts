// The parts of the server's documents that the page reads.

export type * from "../../src/lifecycle/rollout/documents.ts";
export type * from "../../src/service/console/documents.ts";

/** The times of a request or of one of its steps, of which a step has only some. */
export interface Timed {
  readonly model?: string;
  readonly version?: string;
  readonly upload_ms?: number;
  readonly load_ms?: number;
  readonly prepare_ms?: number;
  readonly queue_ms: number;
  readonly model_ms: number;
  readonly paused_ms?: number;
  readonly send_ms?: number;
  readonly calls: number;
  readonly cache_hits?: number;
  readonly steps?: readonly (Timed & { readonly start_ms: number; readonly failed?: true })[];
}

export interface SlowRequest extends Timed {
  readonly request_id: string;
  readonly id?: string;
  readonly time: string;
  readonly protocol: string;
  readonly key_name?: string;
  readonly outcome: "succeeded" | "failed" | "cancelled";
  readonly duration_ms: number;
  readonly steps_omitted?: true;
}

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
