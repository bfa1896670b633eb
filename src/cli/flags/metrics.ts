import type { MetricsOptions } from "../../metrics/options.ts";
import type { ListenOptions } from "../../network/frontend.ts";
import { defaultOptions } from "../../server/options.ts";
import { ignored, works } from "../flag.ts";
import type { Given } from "../given.ts";
import { withSettings } from "../settings.ts";
import { bool, decimal, named, optionalText, pair, port, type ValueType } from "../values.ts";
import { HTTP_FLAGS } from "./http.ts";

const { metrics: DEFAULTS, metricsListener: LISTENER } = defaultOptions();

const quantileAndError = pair(named("QUANTILE", decimal(0, 1)), ":", named("ERROR", decimal(0, 1)));

const quantiles: ValueType<MetricsOptions["summaryQuantiles"]> = {
  placeholder: `${quantileAndError.placeholder},...`,
  parse(text) {
    // Triton's documentation quotes this value, and the quotes stay when no shell reads the line.
    const items = text
      .replace(/^"(.*)"$/, "$1")
      .split(",")
      .filter((item) => item !== "");
    if (items.length === 0) return DEFAULTS.summaryQuantiles;
    // A quantile given twice would make two series with the same labels.
    const errors = new Map(items.map(quantileAndError.parse));
    return [...errors].map(([quantile, error]) => ({ quantile, error }));
  },
};

const SETTINGS = {
  counters: works("counter_latencies", bool, DEFAULTS.counterLatencies, "Latencies as counters."),
  histograms: works("histogram_latencies", bool, DEFAULTS.histogramLatencies, "Latencies as histograms."),
  summaries: works("summary_latencies", bool, DEFAULTS.summaryLatencies, "Latencies as summaries."),
  quantiles: works(
    "summary_quantiles",
    quantiles,
    undefined,
    `The summaries' quantiles; unless set, ${DEFAULTS.summaryQuantiles.map(({ quantile }) => quantile).join(", ")}.`,
  ),
};

export const METRICS_FLAGS = {
  allow: works("allow-metrics", bool, true, "Serve Prometheus metrics."),
  address: works(
    "metrics-address",
    optionalText("ADDRESS"),
    undefined,
    "Where metrics listen; --http-address unless set.",
  ),
  port: works("metrics-port", port, LISTENER.port, "The metrics port; 0 is any free one."),
  cpu: works("allow-cpu-metrics", bool, DEFAULTS.cpu, "Report the machine's CPU and memory use."),
  config: withSettings("metrics-config", "KEY=VALUE", "A setting of the metrics.", Object.values(SETTINGS)),
  gpu: works("allow-gpu-metrics", bool, DEFAULTS.gpu, "Report each GPU's load, memory, power and energy."),
  interval: ignored("metrics-interval-ms", named("MS", decimal()), "Metrics are read when they are scraped."),
};

export function metricsOptions(given: Given, cache: boolean): MetricsOptions {
  const summaryLatencies = given.get(SETTINGS.summaries);
  if (!summaryLatencies)
    given.noteUnused([SETTINGS.quantiles], "without --metrics-config=summary_latencies=true");
  return {
    cpu: given.get(METRICS_FLAGS.allow) && given.get(METRICS_FLAGS.cpu),
    gpu: given.get(METRICS_FLAGS.allow) && given.get(METRICS_FLAGS.gpu),
    counterLatencies: given.get(SETTINGS.counters),
    summaryLatencies,
    summaryQuantiles: given.get(SETTINGS.quantiles) ?? DEFAULTS.summaryQuantiles,
    histogramLatencies: given.get(SETTINGS.histograms),
    cache,
  };
}

export function metricsListener(given: Given): ListenOptions | undefined {
  if (!given.get(METRICS_FLAGS.allow)) return undefined;
  const address = given.get(METRICS_FLAGS.address) ?? given.get(HTTP_FLAGS.address);
  return { ...LISTENER, address, port: given.get(METRICS_FLAGS.port) };
}
