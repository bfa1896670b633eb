export interface MetricsOptions {
  readonly cpu: boolean;
  readonly gpu: boolean;
  readonly counterLatencies: boolean;
  readonly summaryLatencies: boolean;
  /** Every rank is exact here, so any `error` is met; the value at a rank is within 1%. */
  readonly summaryQuantiles: readonly { readonly quantile: number; readonly error: number }[];
  readonly histogramLatencies: boolean;
  /** Whether the server has a response cache. */
  readonly cache: boolean;
}

export const DEFAULT_METRICS_OPTIONS: MetricsOptions = {
  cpu: true,
  gpu: true,
  counterLatencies: true,
  summaryLatencies: false,
  summaryQuantiles: [
    { quantile: 0.5, error: 0.05 },
    { quantile: 0.9, error: 0.01 },
    { quantile: 0.95, error: 0.001 },
    { quantile: 0.99, error: 0.001 },
    { quantile: 0.999, error: 0.001 },
  ],
  histogramLatencies: false,
  cache: false,
};
