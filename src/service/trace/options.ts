export type TraceLevel = "OFF" | "TIMESTAMPS" | "TENSORS";

export interface TraceOptions {
  readonly levels: readonly TraceLevel[];
  /** One request in this many is traced. */
  readonly rate: number;
  /** How many more traces to take. -1 is no limit. */
  readonly count: number;
  readonly file: string;
  /** Traces in each numbered file. With 0 they all go to `file` itself. */
  readonly logFrequency: number;
}

export const DEFAULT_TRACE_OPTIONS: TraceOptions = {
  levels: ["OFF"],
  rate: 1000,
  count: -1,
  file: "",
  logFrequency: 0,
};
