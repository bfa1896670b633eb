import { type ExportResult, ExportResultCode } from "@opentelemetry/core";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BatchSpanProcessor, type ReadableSpan, type SpanProcessor } from "@opentelemetry/sdk-trace";
import { type Clock, US_PER_SECOND, within } from "../../base/clock.ts";
import type { Log } from "../../base/log.ts";
import { invalid, quote } from "../../base/status.ts";
import { LossAlarm } from "../loss-alarm.ts";
import { BATCH_SETTINGS, type BatchSetting, type OpenTelemetryOptions } from "../options.ts";

const FLUSH_LIMIT_US = 3 * US_PER_SECOND;

/** The library's batching and exporting, which lose spans in silence, with a word in the log when they do. */
export class ExportQueue implements SpanProcessor {
  readonly #clock: Clock;
  readonly #log: Log;
  readonly #exporter: OTLPTraceExporter;
  readonly #batches: BatchSpanProcessor;
  readonly #capacity: number;
  readonly #overflow: LossAlarm;
  readonly #failure: LossAlarm;
  #queued = 0;

  /** Throws a StatusError for a bad setting in the environment. */
  constructor(options: OpenTelemetryOptions, clock: Clock, log: Log) {
    this.#clock = clock;
    this.#log = log;
    this.#overflow = new LossAlarm(clock, log);
    this.#failure = new LossAlarm(clock, log);
    this.#capacity = setting(options, "maxQueueSize");
    this.#exporter = new OTLPTraceExporter(options.url === undefined ? {} : { url: options.url });
    this.#batches = new BatchSpanProcessor({
      // The exporter outlasts the batches, which would leave it open if their last export failed.
      exporter: { export: (spans, done) => this.#export(spans, done), shutdown: async () => {} },
      maxQueueSize: this.#capacity,
      maxExportBatchSize: setting(options, "maxExportBatchSize"),
      scheduledDelayMillis: setting(options, "scheduleDelayMs"),
    });
  }

  onStart(): void {}

  onEnd(span: ReadableSpan): void {
    if (this.#queued >= this.#capacity) {
      this.#overflow.raise(
        `${this.#capacity} spans wait for the collector already. Check that it is up, trace fewer requests, ` +
          "or raise --trace-config=opentelemetry,bsp_max_queue_size",
      );
      return;
    }
    this.#queued += 1;
    this.#batches.onEnd(span);
  }

  forceFlush(): Promise<void> {
    return this.#batches.forceFlush();
  }

  async shutdown(): Promise<void> {
    const sent = this.#batches
      .shutdown()
      .catch(() => {}) // `#export` has logged it.
      .then(() => this.#exporter.shutdown());
    if (await within(this.#clock, FLUSH_LIMIT_US, sent)) return;
    this.#log.error(`the collector did not take the last traces within ${FLUSH_LIMIT_US / US_PER_SECOND} s`);
  }

  #export(spans: ReadableSpan[], done: (result: ExportResult) => void): void {
    this.#queued -= spans.length;
    this.#exporter.export(spans, (result) => {
      if (result.code === ExportResultCode.FAILED) {
        this.#failure.raise(
          `the collector did not take them (${describe(result.error)}). Check that ` +
            "--trace-config=opentelemetry,url names its OTLP/HTTP endpoint, as in http://HOST:4318/v1/traces",
        );
      }
      done(result);
    });
  }
}

/** The code is an HTTP status or the system's. A failure to connect may have nothing else. */
function describe(error: (Error & { code?: unknown }) | undefined): string {
  const { code = "", message = "" } = error ?? {};
  return message.includes(String(code)) ? message : `${code} ${message}`.trim();
}

/** The flag wins over the environment. */
function setting(options: OpenTelemetryOptions, name: BatchSetting): number {
  const { variable, fallback, least, most } = BATCH_SETTINGS[name];
  const text = process.env[variable]?.trim();
  if (options[name] !== undefined || !text) return options[name] ?? fallback;
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
  throw invalid(`${variable} is ${quote(text)}. Give a whole number from ${least} to ${most}.`);
}
