import type { Clock } from "../base/clock.ts";
import { type StatusError, toStatus } from "../base/status.ts";
import { Call, type CallContext, type ExecutionTimes, type Trace } from "../contract/call.ts";
import type { InferRequest, InferResponse, Responder } from "../contract/inference.ts";
import type { FailureReason, ModelMeter, ResponseOutcome } from "../metrics/model-meter.ts";
import { cacheKey, type ModelCache } from "./cache.ts";
import type { Recorder } from "./gate/sample.ts";
import type { OutputCheck } from "./output-check.ts";
import type { RecentFailures } from "./recent-failures.ts";
import type { Runner } from "./runner.ts";
import type { Signature } from "./signature.ts";

/** What the visits to one generation share. */
export interface TrackingParts {
  readonly clock: Clock;
  readonly signature: Signature;
  readonly outputCheck: OutputCheck;
  readonly meter: ModelMeter;
  readonly recentFailures: RecentFailures;
  readonly runner: Runner;
  readonly modelCache: ModelCache | undefined;
  readonly usage: { lastUseUs: number };
  readonly decoupled: boolean;
  readonly isEnsemble: boolean;
}

/** One request's stay in a generation: it holds the lease, and keeps the statistics and the trace. */
export class TrackedRequest implements Responder {
  readonly call: Call;
  /** Set if the request is taken into the sample for gated updates. */
  recorder: Recorder | undefined;
  readonly #host: TrackingParts;
  readonly #wanted: readonly string[];
  readonly #responder: Responder;
  readonly #lease: Disposable;
  #miss: { readonly key: string; readonly lookupUs: number } | undefined;
  #error: StatusError | undefined;
  #responses = 0;
  #lastResponseUs: number;

  constructor(
    host: TrackingParts,
    request: InferRequest,
    context: CallContext,
    responder: Responder,
    lease: Disposable,
  ) {
    this.#host = host;
    this.#wanted = request.outputs;
    this.#responder = responder;
    this.#lease = lease;
    this.#lastResponseUs = host.clock.nowUs();
    this.call = new Call(request, host.signature.batchSizeOf(request), context, this.#lastResponseUs, this);
  }

  /** Throws if the model has no room for the call. */
  begin(): void {
    const { call } = this;
    const { runner, modelCache, meter } = this.#host;
    call.context.trace?.mark("REQUEST_START", call.queuedUs);
    if (modelCache && this.#answerFrom(modelCache)) return;
    try {
      runner.run(call);
    } catch (refusal) {
      meter.failed("REJECTED", call.queuedUs, call.queuedUs);
      this.#host.recentFailures.failed(toStatus(refusal), call.request.id);
      this.#lease[Symbol.dispose]();
      throw refusal;
    }
  }

  respond(given: InferResponse | undefined, final: boolean): void {
    const host = this.#host;
    const nowUs = host.clock.nowUs();
    const response =
      given && host.outputCheck.apply(host.signature.present(given, this.#wanted), this.#wanted);
    this.#error ??= response?.error;
    this.recorder?.(response, final, this.call.cancelled);
    if (host.decoupled) this.#countResponse(response, nowUs);
    if (!final) {
      this.#responder.respond(response, false);
      return;
    }
    if (this.#miss && response && !this.call.cancelled) {
      host.modelCache?.put(this.#miss.key, response);
      host.meter.cacheMiss(this.#miss.lookupUs + host.clock.nowUs() - nowUs);
    }
    this.#countRequest(nowUs);
    host.runner.ended(this.call);
    this.#finish(response, nowUs);
  }

  #finish(response: InferResponse | undefined, nowUs: number): void {
    this.#host.usage.lastUseUs = nowUs;
    this.#responder.respond(response, true);
    this.#lease[Symbol.dispose]();
  }

  #answerFrom(modelCache: ModelCache): boolean {
    const { call } = this;
    const key = cacheKey(call.request);
    const cached = modelCache.get(key);
    const nowUs = this.#host.clock.nowUs();
    if (!cached) {
      this.#miss = { key, lookupUs: nowUs - call.queuedUs };
      return false;
    }
    this.#host.meter.cacheHit(call.queuedUs, nowUs - call.queuedUs, nowUs);
    this.#host.recentFailures.watcher?.succeeded(nowUs - call.queuedUs, nowUs, this.#responder);
    call.context.trace?.mark("REQUEST_END", nowUs);
    this.#finish(cached, nowUs);
    return true;
  }

  #countResponse(response: InferResponse | undefined, nowUs: number): void {
    const { meter } = this.#host;
    const { call } = this;
    if (this.#responses === 0 && response) meter.firstResponse(nowUs - call.queuedUs);
    const sinceUs = Math.max(this.#lastResponseUs, call.times?.startUs ?? 0);
    meter.responded(this.#responses++, outcomeOf(response), Math.max(nowUs - sinceUs, 0));
    this.#lastResponseUs = nowUs;
  }

  #countRequest(nowUs: number): void {
    const { meter, recentFailures, isEnsemble } = this.#host;
    const { batchSize, queuedUs, context, cancelled, times: measured } = this.call;
    // A model may answer before its `execute` has returned.
    const times = measured?.inferUs === 0 ? spanning(measured.startUs, nowUs) : measured;
    if (context.trace) markTimes(context.trace, queuedUs, times, nowUs);
    if (this.#error || cancelled) {
      meter.failed(this.#failureReason(), queuedUs, nowUs);
      if (this.#error) recentFailures.failed(this.#error, this.call.request.id);
      return;
    }
    meter.succeeded(batchSize, queuedUs, times, nowUs);
    recentFailures.watcher?.succeeded(nowUs - queuedUs, nowUs, this.#responder);
    if (isEnsemble) meter.executed(batchSize, spanning(queuedUs, nowUs));
  }

  #failureReason(): FailureReason {
    if (this.call.cancelled || this.#error?.code === "CANCELLED") return "CANCELED";
    if (this.call.times) return "BACKEND";
    return this.#error?.code === "UNAVAILABLE" && !this.#host.isEnsemble ? "REJECTED" : "OTHER";
  }
}

function spanning(startUs: number, endUs: number): ExecutionTimes {
  return { startUs, inputUs: 0, inferUs: endUs - startUs, outputUs: 0 };
}

function outcomeOf(response: InferResponse | undefined): ResponseOutcome {
  if (!response) return "empty_response";
  if (!response.error) return "success";
  return response.error.code === "CANCELLED" ? "cancel" : "fail";
}

function markTimes(trace: Trace, queuedUs: number, times: ExecutionTimes | undefined, endUs: number): void {
  trace.mark("QUEUE_START", queuedUs);
  if (times) {
    const { startUs, inputUs, inferUs, outputUs } = times;
    trace.mark("COMPUTE_START", startUs);
    trace.mark("COMPUTE_INPUT_END", Math.min(startUs + inputUs, endUs));
    trace.mark("COMPUTE_OUTPUT_START", Math.min(startUs + inputUs + inferUs, endUs));
    trace.mark("COMPUTE_END", Math.min(startUs + inputUs + inferUs + outputUs, endUs));
  }
  trace.mark("REQUEST_END", endUs);
}
