import { type Clock, US_PER_SECOND } from "../base/clock.ts";
import { IdTable } from "../base/id-table.ts";
import { StatusError, toStatus } from "../base/status.ts";
import { isDecoupled } from "../config/tensor-specs.ts";
import { Call, type Caller, type CallTimer, NO_CONTEXT, type Routing, type Trace } from "../contract/call.ts";
import { discard, errorResponse, type InferResponse, type SequenceId } from "../contract/inference.ts";
import type { Target } from "../contract/models.ts";
import { Flag, type ReceivedFrame } from "./frame.ts";
import { type RequestMetadata, requestOf, responseFrame } from "./metadata.ts";
import { StreamWindow } from "./stream-window.ts";
import type { Attribution } from "./tenant-of.ts";
import type { Worker } from "./worker.ts";

/** The instance, as its outgoing calls see it. */
export interface CallOrigin {
  /** Identifies the batch that is running, if one is. */
  running(): object | undefined;
  traceOf(callId: number): Trace | undefined;
  /** Of the call that the model names, or else of those that it may be working on. Undefined where keys have no names. */
  tenantOf(
    callId: number | undefined,
    isBlocking: boolean,
    sequence: SequenceId | undefined,
  ): Attribution | undefined;
  /** The one that those same calls share, if they do. */
  routingOf(callId: number | undefined, isBlocking: boolean): Routing | undefined;
  /** Of the call that the model names, or else of those that must be waiting for it. */
  timerOf(callId: number | undefined, isBlocking: boolean): CallTimer | undefined;
  lendResources(): Disposable;
}

/**
 * Nothing shows whether `execute` waits for a call that another thread made. It is taken to, once both
 * have lasted this long.
 */
const PRESUMED_BLOCKING_US = 10 * US_PER_SECOND;

/** The calls that a worker's model makes to other models (BLS). They end with the worker. */
export class OutgoingCalls {
  readonly #worker: Worker;
  readonly #origin: CallOrigin;
  readonly #clock: Clock;
  readonly #open = new IdTable<StreamWindow>();
  #closed = false;

  constructor(worker: Worker, origin: CallOrigin, clock: Clock) {
    this.#worker = worker;
    this.#origin = origin;
    this.#clock = clock;
  }

  submit(frame: ReceivedFrame): void {
    const { id, flags } = frame;
    const { model = "", version = -1, traceOf } = frame.metadata as RequestMetadata & { traceOf?: number };
    const writer = flags & Flag.INLINE ? this.#worker.work : this.#worker.control;
    const loan = this.#origin.running() && this.#origin.lendResources();
    let trace: Trace | undefined;
    let submitted = false;

    const respond = (given: InferResponse | undefined, final: boolean): void => {
      const response = given?.error && !submitted ? errorResponse(refusalOf(model, given.error)) : given;
      try {
        if (!this.#closed) writer.add(responseFrame(id, response, final));
      } catch (error) {
        writer.add(responseFrame(id, errorResponse(toStatus(error)), final));
      }
      // A worker that reads the response inline waits for nothing else.
      if (final && flags & Flag.INLINE) writer.flush();
      else writer.flushLater();
      if (given?.error && !submitted) {
        call.timer?.loadEnded(this.#clock.nowUs());
        call.timer?.refused();
      }
      if (response?.error) trace?.fail?.(response.error);
      if (response && !final) this.#open.get(id)?.sent(response);
      discard(response);
      if (!final) return;
      this.#open.delete(id);
      frame.lease?.[Symbol.dispose]();
      loan?.[Symbol.dispose]();
      trace?.end();
    };

    const caller = this.#caller(flags);
    const routing = this.#origin.routingOf(traceOf, (flags & Flag.BLOCKING) !== 0);
    const call = new Call(requestOf(frame), { respond }, routing && { ...NO_CONTEXT, routing });
    call.timer = this.#origin.timerOf(traceOf, (flags & Flag.BLOCKING) !== 0)?.step(model, version);
    const attribution = this.#origin.tenantOf(
      traceOf,
      (flags & Flag.BLOCKING) !== 0,
      call.request.sequenceId,
    );
    this.#open.add(id, new StreamWindow(call, this.#worker));
    const start = (target: Target): void => {
      if (!(flags & Flag.STREAM)) refuseDecoupled(target);
      trace = traceOf ? this.#origin.traceOf(traceOf)?.child(target.name, target.version) : undefined;
      call.context = { caller, trace, routing, ...attribution };
      submitted = true;
      try {
        target.submit(call);
      } catch (refusal) {
        submitted = false;
        throw refusal;
      }
    };
    try {
      const { sequenceId } = call.request;
      if (sequenceId && attribution?.tenant)
        call.request = { ...call.request, sequenceId: attribution.tenant.sequenceId(sequenceId) };
      this.#worker.models.route(model, version, call, start);
      if (!submitted) call.timer?.awaitsLoad(this.#clock.nowUs());
    } catch (refusal) {
      call.fail(toStatus(refusal));
    }
  }

  cancel(id: number): void {
    this.#open.get(id)?.call.cancel();
  }

  setPaused(id: number, paused: boolean): void {
    this.#open.get(id)?.setPaused(paused);
  }

  close(): void {
    this.#closed = true;
    for (const { call } of this.#open.takeAll()) call.cancel();
  }

  #caller(flags: number): Caller {
    const origin = this.#origin;
    const clock = this.#clock;
    const execution = origin.running();
    const blockedFromUs = flags & Flag.BLOCKING ? 0 : clock.nowUs() + PRESUMED_BLOCKING_US;
    return {
      instance: origin,
      isBlocked: () =>
        execution !== undefined && origin.running() === execution && clock.nowUs() >= blockedFromUs,
    };
  }
}

function refusalOf(model: string, { code, message }: StatusError): StatusError {
  return new StatusError(code, `Model ${model} - Error when running inference: ${message}`);
}

function refuseDecoupled({ name, config }: Target): void {
  if (!isDecoupled(config)) return;
  throw new StatusError(
    "UNSUPPORTED",
    `Model ${name} is using the decoupled. The current BLS request call doesn't support models using the ` +
      "decoupled transaction policy. Please use 'decoupled=True' argument to the 'exec' call.",
  );
}
