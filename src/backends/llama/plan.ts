/** What the backend and its workers agree on. */
import type { InstanceSpec } from "../../contract/backend.ts";

export const INPUTS = {
  text_input: "BYTES",
  stream: "BOOL",
  sampling_parameters: "BYTES",
  exclude_input_in_output: "BOOL",
} as const;

export const OUTPUTS = {
  text_output: "BYTES",
  finish_reason: "BYTES",
  num_input_tokens: "UINT32",
  num_cached_tokens: "UINT32",
  num_output_tokens: "UINT32",
  logprobs: "BYTES",
} as const;

/** llama.cpp's limit. */
export const MAX_SEQUENCES = 256;

/** Those that the configuration sets. */
export interface Limits {
  readonly contextLength: number | undefined;
  readonly kvCacheTokens: number | undefined;
  readonly slots: number | undefined;
  readonly threads: number | undefined;
  readonly gpuLayers: number | undefined;
}

/** The settings of "initialize". */
export interface InstancePlan {
  readonly model: string;
  readonly version: number;
  /** The first part. */
  readonly file: string;
  readonly instance: InstanceSpec;
  readonly limits: Limits;
  readonly cores: number;
  readonly decoupled: boolean;
  /** Of every output. */
  readonly shape: readonly number[];
}
