export type TraceLevel = "OFF" | "TIMESTAMPS" | "TENSORS";

/** They combine, and are shown in this order. */
export const RECORDING_LEVELS: readonly TraceLevel[] = ["TIMESTAMPS", "TENSORS"];

const MAX_INT32 = 2 ** 31 - 1;

/** Of OpenTelemetry's batch span processor. */
export const BATCH_SETTINGS = {
  maxQueueSize: { variable: "OTEL_BSP_MAX_QUEUE_SIZE", fallback: 2048, least: 1, most: MAX_INT32 },
  scheduleDelayMs: { variable: "OTEL_BSP_SCHEDULE_DELAY", fallback: 5000, least: 0, most: MAX_INT32 },
  maxExportBatchSize: {
    variable: "OTEL_BSP_MAX_EXPORT_BATCH_SIZE",
    fallback: 512,
    least: 1,
    most: MAX_INT32,
  },
} as const;

export type BatchSetting = keyof typeof BATCH_SETTINGS;

/** What is undefined comes from OpenTelemetry's environment variables, or is its default. */
export interface OpenTelemetryOptions extends Readonly<Record<BatchSetting, number | undefined>> {
  readonly url: string | undefined;
  readonly resource: Readonly<Record<string, string>>;
}

export interface TraceOptions {
  readonly levels: readonly TraceLevel[];
  /** One request in this many is traced. With 0, only those whose client asks for it. */
  readonly rate: number;
  /** How many more traces to take. -1 is no limit. */
  readonly count: number;
  readonly file: string;
  /** Traces in each numbered file. With 0 they all go to `file` itself. */
  readonly logFrequency: number;
  /** If present, traces go to a collector and not to `file`. */
  readonly openTelemetry?: OpenTelemetryOptions;
}

export const DEFAULT_TRACE_OPTIONS: TraceOptions = {
  levels: ["OFF"],
  rate: 1000,
  count: -1,
  file: "",
  logFrequency: 0,
};
