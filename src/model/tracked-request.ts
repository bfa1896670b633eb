import type { Clock } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import { naming } from "../base/request-id.ts";
import { quote, type StatusError, stackOfFault, toStatus } from "../base/status.ts";
import type { Call, ExecutionTimes, Trace } from "../contract/call.ts";
import {
  discard,
  errorResponse,
  type InferRequest,
  type InferResponse,
  type Responder,
} from "../contract/inference.ts";
import type { FailureReason, ModelMeter, ResponseOutcome } from "../metrics/model-meter.ts";
import { cacheKey, type ModelCache } from "./cache.ts";
import type { CacheLookups } from "./cache-lookups.ts";
import type { ExampleTaker, Sample } from "./gate/sample.ts";
import type { OutputCheck } from "./output-check.ts";
import type { RecentFailures } from "./recent-failures.ts";
import type { Runner } from "./runner.ts";
import type { Signature } from "./signature.ts";

/** What the requests to one generation share. */
export interface TrackingParts {
  readonly name: string;
  readonly clock: Clock;
  readonly log: Log;
  /** Only if updates are gated. */
  readonly sample: Sample | undefined;
  readonly signature: Signature;
  readonly outputCheck: OutputCheck;
  readonly meter: ModelMeter;
  readonly recentFailures: RecentFailures;
  readonly runner: Runner;
  readonly modelCache: ModelCache | undefined;
  readonly lookups: CacheLookups;
  readonly usage: { lastUseUs: number };
  readonly decoupled: boolean;
  readonly isEnsemble: boolean;
}

/** One call in a generation. It holds the lease, and keeps the statistics and the trace. */
export class TrackedRequest implements Responder {
  readonly #call: Call;
  readonly #parts: TrackingParts;
  readonly #wanted: readonly string[];
  readonly #responder: Responder;
  readonly #lease: Disposable;
  #taker: ExampleTaker | undefined;
  #miss: { readonly key: string; readonly lookupUs: number } | undefined;
  #error: StatusError | undefined;
  #responses = 0;
  #lastResponseUs: number;

  constructor(parts: TrackingParts, call: Call, lease: Disposable) {
    this.#parts = parts;
    this.#call = call;
    this.#wanted = call.request.outputs;
    this.#responder = call.responder;
    this.#lease = lease;
    call.queuedUs = this.#lastResponseUs = parts.clock.nowUs();
  }

  /** `sent` is the request before any reshaping. Throws if the model has no room for the call. */
  begin(sent: InferRequest): void {
    const call = this.#call;
    const { runner, modelCache, meter, sample } = this.#parts;
    call.timer?.began(call, this.#parts.isEnsemble);
    call.context.trace?.mark("REQUEST_START", call.queuedUs);
    call.context.trace?.tensors?.("TENSOR_QUEUE_INPUT", sent.inputs);
    call.observer?.admitted(sent);
    if (modelCache && this.#lookUp(modelCache, sent)) return;
    this.#taker = sample?.takerFor(sent);
    call.responder = this;
    try {
      runner.run(call);
    } catch (refusal) {
      call.responder = this.#responder;
      meter.failed("REJECTED", call.queuedUs, call.queuedUs);
      this.#parts.recentFailures.failed(toStatus(refusal), call.request.id, call.timer?.requestId);
      call.timer?.ended(call, call.queuedUs, "failed");
      this.#lease[Symbol.dispose]();
      throw refusal;
    }
  }

  respond(given: InferResponse | undefined, final: boolean): void {
    const parts = this.#parts;
    const nowUs = parts.clock.nowUs();
    let response: InferResponse | undefined;
    try {
      response = this.#record(given, final, nowUs);
    } catch (fault) {
      discard(given);
      response = errorResponse(toStatus(fault));
    }
    const stack = response?.error && stackOfFault(response.error);
    if (stack) parts.log.error(faultInResponse(parts.name, this.#call.timer?.requestId, stack));
    if (final) {
      const hasFailed = this.#error !== undefined && this.#error.code !== "CANCELLED";
      this.#call.timer?.ended(this.#call, nowUs, hasFailed ? "failed" : "ended");
      parts.runner.ended(this.#call);
      parts.usage.lastUseUs = nowUs;
    }
    this.#call.observer?.responded(response, final);
    try {
      this.#responder.respond(response, final);
    } finally {
      if (final) this.#lease[Symbol.dispose]();
    }
  }

  /** Returns the response as its sender is to see it. */
  #record(given: InferResponse | undefined, final: boolean, nowUs: number): InferResponse | undefined {
    const parts = this.#parts;
    const { cancelled, context } = this.#call;
    const response =
      given && parts.outputCheck.apply(parts.signature.present(given, this.#wanted), this.#wanted);
    this.#error ??= response?.error;
    if (response) context.trace?.tensors?.("TENSOR_BACKEND_OUTPUT", response.outputs);
    this.#taker?.(response, final, cancelled);
    if (parts.decoupled) this.#countResponse(response, nowUs);
    if (!final) return response;
    if (this.#miss && response && !cancelled) {
      parts.modelCache?.put(this.#miss.key, response);
      parts.meter.cacheMiss(this.#miss.lookupUs + parts.clock.nowUs() - nowUs);
    }
    this.#countRequest(nowUs);
    return response;
  }

  /** True if the call has been answered, or waits for the cache. */
  #lookUp(modelCache: ModelCache, sent: InferRequest): boolean {
    const call = this.#call;
    const { lookups, runner, sample } = this.#parts;
    const key = cacheKey(call.request, call.context.keyName) + (runner.variantFor?.(call) ?? "");
    const found = modelCache.get(key);
    if (!(found instanceof Promise)) return this.#answerWith(found, key);
    call.responder = this; // It may be cancelled or cut short while it waits.
    lookups.wait(call, found, (cached) => {
      this.#taker = sample?.takerFor(sent);
      // Other replicas may have answered all that this one is asked, which would leave its gate no sample.
      if (cached) this.#taker?.(cached, true, false);
      call.responder = this.#responder;
      if (this.#answerWith(cached, key)) return;
      call.responder = this;
      try {
        runner.run(call);
      } catch (refusal) {
        call.fail(toStatus(refusal));
      }
    });
    return true;
  }

  #answerWith(cached: InferResponse | undefined, key: string): boolean {
    const call = this.#call;
    const nowUs = this.#parts.clock.nowUs();
    if (!cached) {
      this.#miss = { key, lookupUs: nowUs - call.queuedUs };
      return false;
    }
    this.#parts.meter.cacheHit(call.queuedUs, nowUs - call.queuedUs, nowUs);
    this.#parts.recentFailures.watcher?.succeeded(nowUs - call.queuedUs, nowUs);
    call.tally?.add(nowUs - call.queuedUs);
    call.context.trace?.tensors?.("TENSOR_BACKEND_OUTPUT", cached.outputs);
    call.context.trace?.mark("REQUEST_END", nowUs);
    this.#parts.usage.lastUseUs = nowUs;
    call.timer?.ended(call, nowUs, "cached");
    call.observer?.responded(cached, true);
    call.respond(cached, true);
    this.#lease[Symbol.dispose]();
    return true;
  }

  #countResponse(response: InferResponse | undefined, nowUs: number): void {
    const { meter } = this.#parts;
    const call = this.#call;
    if (this.#responses === 0 && response) meter.firstResponse(nowUs - call.queuedUs);
    const sinceUs = Math.max(this.#lastResponseUs, call.times?.startUs ?? 0);
    meter.responded(this.#responses++, outcomeOf(response), Math.max(nowUs - sinceUs, 0));
    this.#lastResponseUs = nowUs;
  }

  #countRequest(nowUs: number): void {
    const { meter, recentFailures, isEnsemble } = this.#parts;
    const { batchSize, queuedUs, context, cancelled, times: measured } = this.#call;
    // A model may answer before its `execute` has returned.
    const times = measured?.inferUs === 0 ? spanning(measured.startUs, nowUs) : measured;
    if (context.trace) markTimes(context.trace, queuedUs, times, nowUs);
    if (this.#error || cancelled) {
      meter.failed(this.#failureReason(), queuedUs, nowUs);
      if (this.#error) recentFailures.failed(this.#error, this.#call.request.id, this.#call.timer?.requestId);
      return;
    }
    meter.succeeded(batchSize, queuedUs, times, nowUs);
    recentFailures.watcher?.succeeded(nowUs - queuedUs, nowUs);
    this.#call.tally?.add(nowUs - queuedUs);
    if (isEnsemble) meter.executed(batchSize, spanning(queuedUs, nowUs));
  }

  #failureReason(): FailureReason {
    if (this.#call.cancelled || this.#error?.code === "CANCELLED") return "CANCELED";
    if (this.#call.times) return "BACKEND";
    return this.#error?.code === "UNAVAILABLE" && !this.#parts.isEnsemble ? "REJECTED" : "OTHER";
  }
}

/** For the log. A call that no client made has no `requestId`. */
export function faultInResponse(model: string, requestId: string | undefined, stack: string): string {
  return naming(requestId, `the server failed on a response of model ${quote(model)}: ${stack}`);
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
