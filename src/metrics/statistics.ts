// These have the field names of the protocol, so that HTTP can send them as they are.

/** Whole numbers. */
export interface Duration {
  readonly count: number;
  readonly ns: number;
}

type Durations<Name extends string> = Readonly<Record<Name, Duration>>;
type ComputeStage = "compute_input" | "compute_infer" | "compute_output";

export interface ModelStatistics {
  readonly name: string;
  readonly version: string;
  /** Milliseconds since 1970. */
  readonly last_inference: number;
  readonly inference_count: number;
  readonly execution_count: number;
  readonly inference_stats: Durations<
    "success" | "fail" | "queue" | ComputeStage | "cache_hit" | "cache_miss"
  >;
  readonly response_stats: Readonly<
    Record<
      string,
      Durations<"compute_infer" | "compute_output" | "success" | "fail" | "empty_response" | "cancel">
    >
  >;
  readonly batch_stats: readonly ({ readonly batch_size: number } & Durations<ComputeStage>)[];
  readonly memory_usage: readonly {
    readonly type: string;
    readonly id: number;
    readonly byte_size: number;
  }[];
}
