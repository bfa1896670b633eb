import { type Clock, US_PER_SECOND } from "../base/clock.ts";
import { IdTable } from "../base/id-table.ts";
import { StatusError, toStatus } from "../base/status.ts";
import { isDecoupled } from "../config/tensor-specs.ts";
import { Call, type Caller, NO_CONTEXT, type Trace } from "../contract/call.ts";
import { discard, errorResponse, type InferResponse } from "../contract/inference.ts";
import type { Target } from "../contract/models.ts";
import { CallOrigins, type InstanceWork } from "./call-origins.ts";
import { Flag, type ReceivedFrame } from "./frame.ts";
import { type RequestMetadata, requestOf, responseFrame } from "./metadata.ts";
import { StreamWindow } from "./stream-window.ts";
import type { Worker } from "./worker.ts";

/** The instance, as its outgoing calls see it. */
export interface CallingInstance extends InstanceWork {
  lendResources(): Disposable;
}

/**
 * Nothing shows whether `execute` waits for a call that another thread made. It is taken to, once both
 * have lasted this long.
 */
const PRESUMED_BLOCKING_US = 10 * US_PER_SECOND;

/** The calls that a worker's model makes to other models (BLS). They end with the worker. */
export class OutgoingCalls {
  readonly origins: CallOrigins;
  readonly #worker: Worker;
  readonly #instance: CallingInstance;
  readonly #clock: Clock;
  readonly #open = new IdTable<StreamWindow>();
  #closed = false;

  constructor(worker: Worker, instance: CallingInstance, clock: Clock) {
    this.#worker = worker;
    this.#instance = instance;
    this.origins = new CallOrigins(instance);
    this.#clock = clock;
  }

  submit(frame: ReceivedFrame): void {
    const { id, flags } = frame;
    const { model = "", version = -1, traceOf } = frame.metadata as RequestMetadata & { traceOf?: number };
    const writer = flags & Flag.INLINE ? this.#worker.work : this.#worker.control;
    const loan = this.#instance.running() && this.#instance.lendResources();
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
    const origin = { callId: traceOf, isBlocking: (flags & Flag.BLOCKING) !== 0 };
    const routing = this.origins.routingOf(origin);
    const call = new Call(requestOf(frame), { respond }, routing && { ...NO_CONTEXT, routing });
    call.timer = this.origins.timerOf(origin)?.step(model, version);
    const attribution = this.origins.tenantOf(origin, call.request.sequenceId);
    this.#open.add(id, new StreamWindow(call, this.#worker));
    const start = (target: Target): void => {
      if (!(flags & Flag.STREAM)) refuseDecoupled(target);
      const parent = traceOf ? this.#instance.openCall(traceOf)?.context.trace : undefined;
      trace = parent?.child(target.name, target.version);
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
    const instance = this.#instance;
    const clock = this.#clock;
    const execution = instance.running();
    const blockedFromUs = flags & Flag.BLOCKING ? 0 : clock.nowUs() + PRESUMED_BLOCKING_US;
    return {
      instance,
      isBlocked: () =>
        execution !== undefined && instance.running() === execution && clock.nowUs() >= blockedFromUs,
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
