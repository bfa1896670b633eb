// What the API of slow requests answers. The console imports these types, so this file imports nothing.

/** How the transport saw a request end. */
export type Outcome = "succeeded" | "failed" | "cancelled";

export type SlowRequest = Breakdown & {
  readonly request_id: string;
  readonly stream_id: string | undefined;
  readonly id: string | undefined;
  /** When it ended. */
  readonly time: string;
  readonly protocol: "http" | "grpc";
  readonly model: string | undefined;
  readonly key_name: string | undefined;
  readonly outcome: Outcome;
  readonly status: number | undefined;
};

/** Where a request's time went. The times after `duration_ms` add up to it. */
export type Breakdown = {
  readonly version: string | undefined;
  readonly duration_ms: number;
  readonly upload_ms: number;
  readonly load_ms: number;
  readonly prepare_ms: number;
  readonly queue_ms: number;
  readonly model_ms: number;
  readonly paused_ms: number;
  readonly send_ms: number;
  readonly calls: number;
  readonly cache_hits: number | undefined;
  readonly steps: readonly StepBreakdown[] | undefined;
  readonly steps_omitted: true | undefined;
};

/** The calls that one model made to another for a request: as an ensemble, or through BLS. */
export type StepBreakdown = {
  readonly model: string;
  readonly version: string | undefined;
  /** From the request's arrival to the first call. */
  readonly start_ms: number;
  readonly load_ms: number | undefined;
  readonly queue_ms: number;
  readonly model_ms: number;
  readonly calls: number;
  readonly cache_hits: number | undefined;
  readonly failed: true | undefined;
  readonly steps: readonly StepBreakdown[] | undefined;
};
