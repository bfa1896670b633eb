import type { QueueNode } from "../base/queue.ts";
import { cancellation, type StatusError } from "../base/status.ts";
import type { Tenant } from "../base/tenant.ts";
import type { Tensor } from "../tensor/tensor.ts";
import {
  discard,
  errorResponse,
  type InferRequest,
  type InferResponse,
  type Responder,
} from "./inference.ts";

/** Whoever has a call at the moment: a load that it waits for, a queue, an ensemble or an instance. */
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

export type TensorActivity = "TENSOR_QUEUE_INPUT" | "TENSOR_BACKEND_OUTPUT";

/** The trace of a sampled request. */
export interface Trace {
  /** Records a moment on the clock under one of Triton's timestamp names. */
  mark(name: string, atUs: number): void;
  /** The trace of a step or a BLS call. Its creator ends it. */
  child(model: string, version: number): Trace;
  /** At the level TENSORS. It copies what it keeps. */
  tensors?(activity: TensorActivity, tensors: readonly Tensor[]): void;
  /** With OpenTelemetry: the headers that continue the trace elsewhere, as a JSON object. */
  context?(): string;
  /** With OpenTelemetry: marks the span as failed. It comes before `end`. */
  fail?(error: StatusError): void;
  end(): void;
}

export interface TimedModel {
  readonly name: string;
  readonly version: number;
  readonly decoupled: boolean;
}

export type CallOutcome = "ended" | "cached" | "failed";

/** Notes where a client's request spends its time in one model. Unlike a trace, every request has one. */
export interface CallTimer {
  /** As in `x-request-id`. */
  readonly requestId: string;
  /** For the calls that this model makes to another. Undefined once the request has too many steps. */
  step(model: string, version: number): CallTimer | undefined;
  awaitsLoad(nowUs: number): void;
  loadEnded(nowUs: number): void;
  reached(model: TimedModel): void;
  /** At the call's `queuedUs`. `ended` must follow. */
  began(call: Call, isEnsemble: boolean): void;
  ended(call: Call, nowUs: number, outcome: CallOutcome): void;
  refused(): void;
}

/** The connection or stream that a call came on, as the sequences on it need to know it. */
export interface SequenceClient {
  /** How long, in all, the server has kept from reading its requests. */
  readonly unreadUs: number;
  /** For how long it has read none of the answers that wait for it. */
  readonly stalledUs: number;
  /** One more or one fewer of its sequences waits for a slot, or for its next request in a slot. */
  countSequence(waitsFor: "slot" | "request", change: 1 | -1): void;
}

/** What decides the versions for a request whose calls name none. All of its calls share it. */
export interface Routing {
  /** The client's, by lower-case name. */
  readonly headers: Readonly<Record<string, string | string[] | undefined>>;
  /** Those chosen so far, by model. */
  versions?: Map<object, number>;
  /** The calls are a shadow's copy, and those that are made for it. */
  readonly isForShadow?: boolean;
}

/** Sees a call as its sender does. It must not throw, and copies what it keeps. */
export interface CallObserver {
  admitted(sent: InferRequest): void;
  responded(response: InferResponse | undefined, final: boolean): void;
}

/** What a call passes on to the calls that are made for it. */
export interface CallContext {
  readonly caller: Caller | undefined;
  readonly trace: Trace | undefined;
  readonly client?: SequenceClient | undefined;
  /** The name of the client's API key, if it has one. Never the key. */
  readonly keyName?: string | undefined;
  readonly tenant?: Tenant | undefined;
  /** A model that the call is made for reports its tokens, so they must not be counted again. */
  readonly tokensCounted?: boolean | undefined;
  /** It was read only to reach another sequence's next request, so the byte budget bounds it and no queue does. */
  readonly readAhead?: boolean;
  /** It is one of the many rows of a large request, so other calls need not wait for all of them. */
  readonly bulk?: boolean;
  readonly routing?: Routing | undefined;
  /** It is a copy for a shadow. Nobody waits for it, so it gives way to all else. */
  readonly isShadow?: boolean;
}

export const NO_CONTEXT: CallContext = { caller: undefined, trace: undefined };

/** Shared by the calls of one batch. The durations are 0 until `execute` has returned. */
export interface ExecutionTimes {
  startUs: number;
  inputUs: number;
  inferUs: number;
  outputUs: number;
}

/**
 * One request on its way through one model. Its sender makes it first and submits it second, so it can be
 * paused or cancelled from inside its first response. It ends exactly once.
 */
export class Call {
  /** The model and its scheduler may replace it, to reshape or add tensors. */
  request: InferRequest;
  /** They may wrap it, to see or to delay responses. */
  responder: Responder;
  context: CallContext;
  /** Rows of the batch dimension; 1 for a model without one. The model sets these two. */
  batchSize = 1;
  queuedUs = 0;
  /** How long it has waited apart while paused, which counts against no queue timeout. */
  setAsideUs = 0;
  holder: CallHolder | undefined;
  /** For a runner that lists its open calls. A Set would cost what `IdTable` says. */
  node: QueueNode<Call> | undefined;
  /** Set when an instance starts on the call. */
  times: ExecutionTimes | undefined;
  /** Set by its sender, if it is made for a client's request. */
  timer: CallTimer | undefined;
  /** Set while a shadow gets a copy of it. */
  observer: CallObserver | undefined;
  /** Set by an ensemble, which keeps how long the successes of each step took. */
  tally: { add(durationUs: number): void } | undefined;
  #cancelled = false;
  #abortedFor: StatusError | undefined;
  #paused = false;
  #ended = false;

  constructor(request: InferRequest, responder: Responder, context: CallContext = NO_CONTEXT) {
    this.request = request;
    this.responder = responder;
    this.context = context;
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

  /** Its reader is behind. A queue gives it to no instance, and a model that streams is asked to wait. */
  setPaused(paused: boolean): void {
    if (this.#ended || this.#paused === paused) return;
    this.#paused = paused;
    this.holder?.pausedChanged?.(this);
  }
}
