import { CallTimes, MAX_STEPS, type StepLimit, toMs } from "./call-times.ts";
import type { Breakdown } from "./documents.ts";

/** The id and the times of one request of a client. Every request has one, so it only notes numbers. */
export class RequestTiming implements StepLimit {
  /** Of the calls that the request itself makes. */
  readonly calls: CallTimes = new CallTimes(this, "", -1);
  readonly arrivedUs: number;
  /** Only such a request has a breakdown, and may be kept among the slowest. */
  isInference = false;
  /** When its last byte came. */
  uploadedUs = Infinity;
  /** The `id` in its body. */
  bodyId = "";
  keyName: string | undefined;
  /** For a message of a stream: it has had its last response. */
  isAnswered = false;
  readonly #id: string;
  readonly #message: number;
  #steps = 0;
  #pausedSinceUs: number | undefined;
  #pausedInQueueUs = 0;
  #pausedInModelUs = 0;

  /** `message` is its place, from 1, on a stream that has the `id`. */
  constructor(id: string, arrivedUs: number, message = 0) {
    this.#id = id;
    this.arrivedUs = arrivedUs;
    this.#message = message;
  }

  get requestId(): string {
    return this.#message === 0 ? this.#id : `${this.#id}.${this.#message}`;
  }

  get streamId(): string | undefined {
    return this.#message === 0 ? undefined : this.#id;
  }

  get paused(): boolean {
    return this.#pausedSinceUs !== undefined;
  }

  /** Names its model, for the case that it never reaches it. */
  asksFor(model: string): void {
    if (this.calls.version < 0) this.calls.model = model;
  }

  takeStep(): boolean {
    return ++this.#steps <= MAX_STEPS;
  }

  /** Its calls are held back until answers have been read. */
  pause(nowUs: number): void {
    this.#pausedSinceUs ??= nowUs;
  }

  resume(nowUs: number): void {
    const sinceUs = this.#pausedSinceUs;
    if (sinceUs === undefined) return;
    this.#pausedSinceUs = undefined;
    const { calls } = this;
    const startUs = calls.hasOpenCalls ? calls.openStartUs : calls.lastStartUs;
    const untilUs = calls.hasOpenCalls ? nowUs : calls.lastEndUs;
    this.#pausedInQueueUs += Math.max(Math.min(startUs, untilUs) - sinceUs, 0);
    // A model that answers once runs on.
    if (calls.streams) this.#pausedInModelUs += Math.max(untilUs - Math.max(startUs, sinceUs), 0);
  }

  /** For a request that ended at `endUs`. The result refers to nothing of the request. */
  breakdown(endUs: number): Breakdown {
    const { calls, arrivedUs } = this;
    this.resume(endUs);
    calls.settle(endUs);
    const totalUs = Math.round(endUs - arrivedUs);
    let leftUs = totalUs;
    const take = (us: number): number => {
      const takenUs = Math.max(Math.min(Math.round(us), leftUs), 0);
      leftUs -= takenUs;
      return takenUs / 1000;
    };
    const queueUs = calls.openUs - calls.modelUs;
    const inQueueUs = Math.min(this.#pausedInQueueUs, queueUs);
    const inModelUs = Math.min(this.#pausedInModelUs, calls.modelUs);
    const upload = take(this.uploadedUs - arrivedUs);
    const model = take(calls.modelUs - inModelUs);
    const queue = take(queueUs - inQueueUs);
    const paused = take(inQueueUs + inModelUs);
    const send = take(calls.calls > 0 ? endUs - calls.lastEndUs : 0);
    const load = take(calls.loadUs);
    return {
      version: calls.version < 0 ? undefined : String(calls.version),
      duration_ms: toMs(totalUs),
      upload_ms: upload,
      load_ms: load,
      prepare_ms: toMs(leftUs),
      queue_ms: queue,
      model_ms: model,
      paused_ms: paused,
      send_ms: send,
      calls: calls.calls,
      cache_hits: calls.cacheHits || undefined,
      steps: calls.steps(arrivedUs),
      steps_omitted: this.#steps > MAX_STEPS || undefined,
    };
  }
}
