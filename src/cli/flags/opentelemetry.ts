import { BATCH_SETTINGS, type BatchSetting, type OpenTelemetryOptions } from "../../tracing/options.ts";
import { type Flag, works } from "../flag.ts";
import type { Given } from "../given.ts";
import { UsageError } from "../usage-error.ts";
import { anyText, integer, nonEmpty, pair, type ValueType } from "../values.ts";

/** Triton's users leave out the scheme. No message repeats the text, which may hold a password. */
const collectorUrl: ValueType<string> = {
  placeholder: "URL",
  parse(text) {
    const whole = text.includes("://") ? text.trim() : `http://${text.trim()}`;
    if (!/^https?:/i.test(whole) || !URL.canParse(whole)) {
      throw new UsageError("expected an OTLP/HTTP endpoint, as in http://HOST:4318/v1/traces.");
    }
    const url = new URL(whole);
    if (url.pathname === "/") url.pathname = "/v1/traces";
    return url.href;
  },
};

function batchSetting(key: string, name: BatchSetting, summary: string): Flag<number> {
  const { variable, fallback, least, most } = BATCH_SETTINGS[name];
  const unset = `unless set, ${variable} or ${fallback}`;
  return works(`opentelemetry,${key}`, integer(least, most), undefined, `${summary}; ${unset}.`);
}

export const OPENTELEMETRY_SETTINGS = {
  url: works(
    "opentelemetry,url",
    collectorUrl,
    undefined,
    "The collector's OTLP/HTTP endpoint; unless set, OTEL_EXPORTER_OTLP_ENDPOINT or localhost:4318.",
  ),
  resource: works(
    "opentelemetry,resource",
    pair(nonEmpty("KEY"), "=", anyText("VALUE")),
    undefined,
    "An attribute of the server, such as service.name.",
    { repeatable: true },
  ),
  maxQueueSize: batchSetting("bsp_max_queue_size", "maxQueueSize", "Spans that may wait for export"),
  scheduleDelayMs: batchSetting("bsp_schedule_delay", "scheduleDelayMs", "Milliseconds between exports"),
  maxExportBatchSize: batchSetting("bsp_max_export_batch_size", "maxExportBatchSize", "Spans in one export"),
};

export function openTelemetryOptions(given: Given): OpenTelemetryOptions {
  const { url, resource, maxQueueSize, scheduleDelayMs, maxExportBatchSize } = OPENTELEMETRY_SETTINGS;
  return {
    url: given.get(url),
    resource: Object.fromEntries(given.all(resource)),
    maxQueueSize: given.all(maxQueueSize).at(-1),
    scheduleDelayMs: given.all(scheduleDelayMs).at(-1),
    maxExportBatchSize: given.all(maxExportBatchSize).at(-1),
  };
}
