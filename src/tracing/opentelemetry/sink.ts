import { type Context, defaultTextMapGetter, ROOT_CONTEXT, TraceFlags, trace } from "@opentelemetry/api";
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from "@opentelemetry/resources";
import { AlwaysOnSampler, TracerProvider } from "@opentelemetry/sdk-trace";
import type { Clock } from "../../base/clock.ts";
import type { Log } from "../../base/log.ts";
import type { Trace } from "../../contract/call.ts";
import type { OpenTelemetryOptions } from "../options.ts";
import type { TraceChannel, TracedRequest, TraceOrigin, TraceSink } from "../sink.ts";
import { ExportQueue } from "./export-queue.ts";
import { PROPAGATOR, RequestTrace, type SpanParts } from "./spans.ts";

const NAME = "despina";

/**
 * Exports spans over OTLP/HTTP. It registers nothing globally, so a host program's own OpenTelemetry is
 * undisturbed. The settings do not concern it, so it is its own only channel.
 */
export class OpenTelemetrySink implements TraceSink, TraceChannel {
  readonly countsAsked = false;
  readonly #provider: TracerProvider;
  readonly #parts: SpanParts;

  constructor(options: OpenTelemetryOptions, clock: Clock, log: Log) {
    this.#provider = new TracerProvider({
      resource: defaultResource()
        .merge(resourceFromAttributes({ "service.name": NAME }))
        .merge(detectResources({ detectors: [envDetector] }))
        .merge(resourceFromAttributes(options.resource)),
      sampler: new AlwaysOnSampler(), // Only sampled requests get here.
      spanProcessors: [new ExportQueue(options, clock, log)],
    });
    let lastId = 0;
    this.#parts = { tracer: this.#provider.getTracer(NAME), clock, nextId: () => ++lastId };
  }

  open(): TraceChannel {
    return this;
  }

  /** A service mesh sends a `traceparent` with every request, and its flag tells which it samples. */
  isAskedFor(origin: TraceOrigin): boolean {
    const flags = trace.getSpanContext(contextOf(origin))?.traceFlags ?? TraceFlags.NONE;
    return (flags & TraceFlags.SAMPLED) !== 0;
  }

  begin(request: TracedRequest): Trace {
    return new RequestTrace(this.#parts, request, contextOf(request.origin));
  }

  close(): void {}

  [Symbol.asyncDispose](): Promise<void> {
    return this.#provider.shutdown();
  }
}

function contextOf(origin: TraceOrigin | undefined): Context {
  return PROPAGATOR.extract(ROOT_CONTEXT, origin?.traceHeaders, defaultTextMapGetter);
}
