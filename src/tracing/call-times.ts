import { shorten } from "../base/status.ts";
import type { Call, CallOutcome, CallTimer, TimedModel } from "../contract/call.ts";
import type { StepBreakdown } from "./documents.ts";

/** Of one request, at any depth. The calls of one step count once, however many they are. */
export const MAX_STEPS = 32;

/** What the steps of one request share. */
export interface StepLimit {
  readonly requestId: string;
  /** False once there are too many. */
  takeStep(): boolean;
}

/**
 * Where the calls to one model spent their time. Time that calls share counts once, so that a thousand rows
 * add up to no more than their request took.
 */
export class CallTimes implements CallTimer {
  /** As asked for, until a call reaches it. */
  model: string;
  version = -1;
  streams = false;
  calls = 0;
  cacheHits = 0;
  failed = false;
  loadUs = 0;
  /** With a call open, and the part of that with one in the model. */
  openUs = 0;
  modelUs = 0;
  /** Of the call that ended last. */
  lastStartUs = 0;
  lastEndUs = 0;
  readonly #limit: StepLimit;
  readonly #askedVersion: number;
  #steps: CallTimes[] | undefined;
  #firstUs: number | undefined;
  #loadSinceUs: number | undefined;
  #openCalls = 0;
  #openSinceUs = 0;
  #isEnsemble = false;
  /** Only while it is open. */
  #latest: Call | undefined;

  constructor(limit: StepLimit, model: string, askedVersion: number) {
    this.#limit = limit;
    this.model = model;
    this.#askedVersion = askedVersion;
  }

  get requestId(): string {
    return this.#limit.requestId;
  }

  get hasOpenCalls(): boolean {
    return this.#openCalls > 0;
  }

  /** When the model started on the calls that are open. Infinity while they are queued. */
  get openStartUs(): number {
    if (this.#isEnsemble) return this.#openSinceUs;
    return this.#latest ? (this.#latest.times?.startUs ?? Infinity) : this.lastEndUs;
  }

  step(model: string, version: number): CallTimer | undefined {
    this.#steps ??= [];
    for (const step of this.#steps) if (step.model === model && step.#askedVersion === version) return step;
    if (!this.#limit.takeStep()) return undefined;
    const step = new CallTimes(this.#limit, model, version);
    this.#steps.push(step);
    return step;
  }

  awaitsLoad(nowUs: number): void {
    this.#firstUs ??= nowUs;
    this.#loadSinceUs ??= nowUs;
  }

  loadEnded(nowUs: number): void {
    if (this.#loadSinceUs === undefined) return;
    this.loadUs += nowUs - this.#loadSinceUs;
    this.#loadSinceUs = undefined;
  }

  reached({ name, version, decoupled }: TimedModel): void {
    this.model = name;
    this.version = version;
    this.streams = decoupled;
  }

  began(call: Call, isEnsemble: boolean): void {
    this.loadEnded(call.queuedUs);
    if (this.calls++ === 0) this.#firstUs ??= call.queuedUs;
    if (this.#openCalls++ === 0) this.#openSinceUs = call.queuedUs;
    this.#isEnsemble = isEnsemble;
    this.#latest = call;
  }

  ended(call: Call, nowUs: number, outcome: CallOutcome): void {
    if (this.#openCalls === 0) return; // The request was settled without it.
    if (outcome === "cached") this.cacheHits += 1;
    else if (outcome === "failed") this.failed = true;
    if (this.#latest === call) this.#latest = undefined;
    this.#openCalls -= 1;
    this.#count(
      this.#isEnsemble || outcome === "cached" ? call.queuedUs : (call.times?.startUs ?? nowUs),
      nowUs,
    );
  }

  refused(): void {
    this.failed = true;
  }

  /** The request has ended. What still runs or waits for it counts up to now. */
  settle(nowUs: number): void {
    this.loadEnded(nowUs);
    if (this.#openCalls > 0) {
      const startUs = this.openStartUs;
      this.#openCalls = 0;
      this.#latest = undefined;
      this.#count(startUs, nowUs);
    }
    if (this.#steps) for (const step of this.#steps) step.settle(nowUs);
  }

  /** In the order in which they began. It refers to nothing of the request. */
  steps(arrivedUs: number): StepBreakdown[] | undefined {
    if (!this.#steps?.length) return undefined;
    return this.#steps.map((step) => ({
      model: step.version < 0 ? detached(step.model) : step.model,
      version: step.version < 0 ? undefined : String(step.version),
      start_ms: toMs((step.#firstUs ?? arrivedUs) - arrivedUs),
      load_ms: toMs(step.loadUs) || undefined,
      queue_ms: toMs(step.openUs - step.modelUs),
      model_ms: toMs(step.modelUs),
      calls: step.calls,
      cache_hits: step.cacheHits || undefined,
      failed: step.failed || undefined,
      steps: step.steps(arrivedUs),
    }));
  }

  #count(startUs: number, nowUs: number): void {
    this.openUs += nowUs - this.#openSinceUs;
    const addedUs = Math.max(nowUs - Math.max(startUs, this.lastEndUs), 0);
    // A long call may span the gaps between shorter ones.
    this.modelUs = Math.min(Math.max(this.modelUs + addedUs, nowUs - startUs), this.openUs);
    this.lastStartUs = startUs;
    this.#openSinceUs = this.lastEndUs = nowUs;
  }
}

export function toMs(us: number): number {
  return Math.max(Math.round(us), 0) / 1000;
}

/** A short copy of a client's text, since a slice would keep the whole alive. */
export function detached(text: string): string {
  return Buffer.from(shorten(text)).toString();
}
