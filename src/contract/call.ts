import type { QueueNode } from "../base/queue.ts";
import { cancellation, type StatusError } from "../base/status.ts";
import {
  type CallControl,
  discard,
  errorResponse,
  type InferRequest,
  type InferResponse,
  type Responder,
} from "./inference.ts";

/** Whoever has a call at the moment: a queue, an ensemble or an instance. */
export interface CallHolder {
  /** A queue ends the call at once. An instance tells the model, which ends it. */
  cancelled(call: Call): void;
  pausedChanged?(call: Call): void;
}

/** The instance whose model made a call (BLS), through any ensembles between. */
export interface Caller {
  /** True if its execution cannot end before the call does. */
  isBlocked(): boolean;
  /** The `Instance`. */
  readonly instance: object;
}

/** The trace of a sampled request. */
export interface Trace {
  /** Records a moment on the clock under one of Triton's timestamp names. */
  mark(name: string, atUs: number): void;
  /** The trace of a step or a BLS call. Its creator ends it. */
  child(model: string, version: number): Trace;
  /** With OpenTelemetry: the headers that continue the trace elsewhere, as a JSON object. */
  context?(): string;
  /** With OpenTelemetry: marks the span as failed. It comes before `end`. */
  fail?(error: StatusError): void;
  end(): void;
}

/** What a call passes on to the calls that are made for it. */
export interface CallContext {
  readonly caller: Caller | undefined;
  readonly trace: Trace | undefined;
}

export const NO_CONTEXT: CallContext = { caller: undefined, trace: undefined };

/** Shared by the calls of one batch. The durations are 0 until `execute` has returned. */
export interface ExecutionTimes {
  startUs: number;
  inputUs: number;
  inferUs: number;
  outputUs: number;
}

/** One admitted request on its way through one model. It ends exactly once. */
export class Call implements CallControl {
  /** A scheduler may replace it, to add inputs or outputs of its own. */
  request: InferRequest;
  /** A scheduler may wrap it, to see or to delay responses. */
  responder: Responder;
  /** Rows of the batch dimension; 1 for a model without one. */
  readonly batchSize: number;
  readonly context: CallContext;
  readonly queuedUs: number;
  holder: CallHolder | undefined;
  /** For a runner that lists its open calls. A Set would cost what `IdTable` says. */
  node: QueueNode<Call> | undefined;
  /** Set when an instance starts on the call. */
  times: ExecutionTimes | undefined;
  #cancelled = false;
  #abortedFor: StatusError | undefined;
  #paused = false;
  #ended = false;

  constructor(
    request: InferRequest,
    batchSize: number,
    context: CallContext,
    queuedUs: number,
    responder: Responder,
  ) {
    this.request = request;
    this.batchSize = batchSize;
    this.context = context;
    this.queuedUs = queuedUs;
    this.responder = responder;
  }

  get cancelled(): boolean {
    return this.#cancelled;
  }

  get paused(): boolean {
    return this.#paused;
  }

  get ended(): boolean {
    return this.#ended;
  }

  /** Takes over the response's lease. Whatever comes after the final response is dropped. */
  respond(response: InferResponse | undefined, final: boolean): void {
    if (this.#ended) {
      discard(response);
      return;
    }
    if (final) {
      this.#ended = true;
      this.holder = undefined;
    }
    this.responder.respond(response, final);
  }

  /** The sender of an aborted call did not cancel it, and is told the server's reason instead. */
  fail(error: StatusError): void {
    this.respond(errorResponse((error.code === "CANCELLED" && this.#abortedFor) || error), true);
  }

  /** Ends a cancelled call that no model has seen. */
  abandon(): void {
    this.fail(cancellation());
  }

  /** Cancels the call for a reason of the server's own. */
  abort(reason: StatusError): void {
    this.#abortedFor ??= reason;
    this.cancel();
  }

  cancel(): void {
    if (this.#ended || this.#cancelled) return;
    this.#cancelled = true;
    this.holder?.cancelled(this);
  }

  setPaused(paused: boolean): void {
    if (this.#ended || this.#paused === paused) return;
    this.#paused = paused;
    this.holder?.pausedChanged?.(this);
  }
}
