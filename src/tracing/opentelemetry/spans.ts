import {
  type Context,
  defaultTextMapSetter,
  type HrTime,
  type Span,
  SpanKind,
  SpanStatusCode,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import { W3CTraceContextPropagator } from "@opentelemetry/core";
import { type Clock, US_PER_SECOND } from "../../base/clock.ts";
import type { StatusError } from "../../base/status.ts";
import type { Trace } from "../../contract/call.ts";
import type { TracedRequest } from "../sink.ts";

export const PROPAGATOR = new W3CTraceContextPropagator();

/** Each response of a stream adds two events to the request's span. Those past this many are left out. */
const MAX_PROTOCOL_EVENTS = 64;
const MAX_ERROR_CHARACTERS = 1024;
const PROTOCOL_MARK = /^(?:HTTP|GRPC)_/;

export interface SpanParts {
  readonly tracer: Tracer;
  readonly clock: Clock;
  nextId(): number;
}

/** What the spans of one request share. */
interface Shared extends SpanParts {
  readonly requestId: string;
  /** From the clock to the time of day. */
  timeAt(atUs: number): HrTime;
}

/** Triton's three spans: `InferRequest`, under it the model's, and under that `compute`. */
export class RequestTrace implements Trace {
  readonly #shared: Shared;
  readonly #span: Span;
  readonly #model: ModelTrace;
  #events = 0;

  constructor(parts: SpanParts, { id, model, version, origin }: TracedRequest, client: Context) {
    const nowUs = parts.clock.nowUs();
    // Taken anew for each request, since the time of day gets corrected and the clock does not.
    const offsetUs = Date.now() * 1000 - nowUs;
    this.#shared = { ...parts, requestId: id, timeAt: (atUs): HrTime => hrTimeOf(atUs + offsetUs) };
    const startTime = this.#shared.timeAt(origin?.arrivedUs ?? nowUs);
    const attributes = { x_request_id: origin?.timing?.requestId || undefined };
    this.#span = parts.tracer.startSpan(
      "InferRequest",
      { kind: SpanKind.SERVER, startTime, attributes },
      client,
    );
    this.#model = new ModelTrace(this.#shared, trace.setSpan(client, this.#span), 0, model, version);
  }

  mark(name: string, atUs: number): void {
    if (!PROTOCOL_MARK.test(name)) this.#model.mark(name, atUs);
    else if (this.#events++ < MAX_PROTOCOL_EVENTS) this.#span.addEvent(name, this.#shared.timeAt(atUs));
  }

  child(model: string, version: number): Trace {
    return this.#model.child(model, version);
  }

  context(): string {
    return this.#model.context();
  }

  fail(error: StatusError): void {
    this.#model.fail(error);
    setError(this.#span, error);
  }

  end(): void {
    const { clock, timeAt } = this.#shared;
    this.#model.end();
    this.#span.end(timeAt(clock.nowUs()));
  }
}

/** One request's way through one model. */
class ModelTrace implements Trace {
  readonly #shared: Shared;
  readonly #id: number;
  readonly #span: Span;
  readonly #context: Context;
  #compute: Span | undefined;
  #endUs: number | undefined;

  constructor(shared: Shared, parent: Context, parentId: number, model: string, version: number) {
    this.#shared = shared;
    this.#id = shared.nextId();
    const attributes = {
      "triton.model_name": model,
      "triton.model_version": version,
      "triton.trace_id": this.#id,
      "triton.trace_parent_id": parentId,
      "triton.request_id": shared.requestId || undefined,
    };
    const startTime = shared.timeAt(shared.clock.nowUs());
    this.#span = shared.tracer.startSpan(model, { startTime, attributes }, parent);
    this.#context = trace.setSpan(parent, this.#span);
  }

  mark(name: string, atUs: number): void {
    const { tracer, timeAt } = this.#shared;
    const time = timeAt(atUs);
    if (name === "COMPUTE_START")
      this.#compute = tracer.startSpan("compute", { startTime: time }, this.#context);
    (name.startsWith("COMPUTE_") ? this.#compute : this.#span)?.addEvent(name, time);
    if (name === "COMPUTE_END") this.#compute?.end(time);
    if (name === "REQUEST_END") this.#endUs = atUs;
  }

  child(model: string, version: number): Trace {
    return new ModelTrace(this.#shared, this.#context, this.#id, model, version);
  }

  context(): string {
    const headers = {};
    PROPAGATOR.inject(this.#context, headers, defaultTextMapSetter);
    return JSON.stringify(headers);
  }

  fail(error: StatusError): void {
    setError(this.#span, error);
  }

  end(): void {
    const { clock, timeAt } = this.#shared;
    this.#span.end(timeAt(this.#endUs ?? clock.nowUs()));
  }
}

function setError(span: Span, { code, message }: StatusError): void {
  span.setAttribute("error.type", code);
  span.setStatus({ code: SpanStatusCode.ERROR, message: message.slice(0, MAX_ERROR_CHARACTERS) });
}

function hrTimeOf(us: number): HrTime {
  const whole = Math.round(us);
  return [Math.floor(whole / US_PER_SECOND), (whole % US_PER_SECOND) * 1000];
}
