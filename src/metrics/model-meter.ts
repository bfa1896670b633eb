import { once } from "../base/scope.ts";
import type { BatchMeter } from "./batch-meter.ts";
import type { Histogram } from "./histogram.ts";
import type { ModelCounts } from "./model-counts.ts";
import type { ModelStatistics } from "./statistics.ts";

export interface MeterOptions {
  readonly name: string;
  readonly version: number;
  readonly namespace: string | undefined;
  readonly tags: Readonly<Record<string, string>>;
  readonly decoupled: boolean;
  readonly cached: boolean;
  /** In milliseconds. */
  readonly firstResponseBuckets: readonly number[] | undefined;
}

/** When an execution began, on the clock, and how long each of its parts took. */
export interface Times {
  readonly startUs: number;
  readonly inputUs: number;
  readonly inferUs: number;
  readonly outputUs: number;
}

export type FailureReason = "REJECTED" | "CANCELED" | "BACKEND" | "OTHER";
export type ResponseOutcome = "success" | "fail" | "empty_response" | "cancel";

/** Read at each scrape. */
export interface ModelGauges {
  pending(): number;
  /** One for each live instance. */
  pids(): readonly number[];
  /** For each of those, how much of its process's memory is the instance's. Absent, all of it. */
  memoryShares?(): readonly number[];
  executionAgeUs(): number;
}

/**
 * Where one generation records its work. Generations of one name and version that overlap share their
 * counts, and the series go with the last. `queuedUs` and `endUs` are moments on the clock.
 */
export interface ModelMeter extends Disposable {
  /** `times` is undefined for an ensemble's own request. */
  succeeded(batchSize: number, queuedUs: number, times: Times | undefined, endUs: number): void;
  failed(reason: FailureReason, queuedUs: number, endUs: number): void;
  executed(batchSize: number, times: Times): void;
  /** A success that is no inference. `lookupUs` is a duration. */
  cacheHit(queuedUs: number, lookupUs: number, endUs: number): void;
  cacheMiss(lookupAndInsertUs: number): void;
  /** Counts only for a decoupled model: any other's first response is the end of its request. */
  firstResponse(elapsedUs: number): void;
  /** The response at this place in a decoupled model's stream. */
  responded(index: number, outcome: ResponseOutcome, elapsedUs: number): void;
  loaded(durationUs: number): void;
  restarted(): void;
  readonly restarts: number;
  /** The statistics count these among the failures. */
  readonly cancellations: number;
  /** For a dynamic batcher. Only a model that has asked for it shows its series. */
  forBatcher(pads: boolean): BatchMeter;
  watch(gauges: ModelGauges): Disposable;
  statistics(): ModelStatistics;
}

export class GenerationMeter implements ModelMeter {
  readonly description: MeterOptions;
  readonly firstResponses: Histogram | undefined;
  readonly gauges = new Set<ModelGauges>();
  hasLoaded = false;
  batcher: { readonly pads: boolean } | undefined;
  readonly #counts: ModelCounts;
  readonly #release: () => void;

  /** `release` may be called more than once. */
  constructor(
    description: MeterOptions,
    counts: ModelCounts,
    firstResponses: Histogram | undefined,
    release: () => void,
  ) {
    this.description = description;
    this.#counts = counts;
    this.firstResponses = firstResponses;
    this.#release = release;
  }

  succeeded(batchSize: number, queuedUs: number, times: Times | undefined, endUs: number): void {
    const { requests } = this.#counts;
    this.#counts.inferences += batchSize;
    // An ensemble's stages count too, with no time: perf_analyzer divides by their counts.
    this.#answered(endUs - queuedUs, times ? times.startUs - queuedUs : 0);
    requests.compute_input.add(times ? times.inputUs : 0);
    requests.compute_infer.add(times ? times.inferUs : 0);
    requests.compute_output.add(times ? times.outputUs : 0);
  }

  failed(reason: FailureReason, queuedUs: number, endUs: number): void {
    this.#counts.failures[reason] += 1;
    this.#counts.requests.fail.add(endUs - queuedUs);
  }

  executed(batchSize: number, times: Times): void {
    const batches = this.#counts.batchesOf(batchSize);
    this.#counts.executions += 1;
    this.#counts.lastInferenceMs = Date.now();
    batches.compute_input.add(times.inputUs);
    batches.compute_infer.add(times.inferUs);
    batches.compute_output.add(times.outputUs);
  }

  cacheHit(queuedUs: number, lookupUs: number, endUs: number): void {
    this.#answered(endUs - queuedUs, endUs - queuedUs - lookupUs);
    this.#counts.requests.cache_hit.add(lookupUs);
  }

  cacheMiss(lookupAndInsertUs: number): void {
    this.#counts.requests.cache_miss.add(lookupAndInsertUs);
  }

  firstResponse(elapsedUs: number): void {
    if (this.description.decoupled) this.firstResponses?.observe(elapsedUs / 1000);
  }

  responded(index: number, outcome: ResponseOutcome, elapsedUs: number): void {
    const responses = this.#counts.responsesAt(index);
    responses[outcome].add(elapsedUs);
    if (outcome !== "cancel") responses.compute_infer.add(elapsedUs);
    if (outcome === "success") responses.compute_output.add(0);
  }

  loaded(durationUs: number): void {
    this.hasLoaded = true;
    this.#counts.loadUs = durationUs;
  }

  get restarts(): number {
    return this.#counts.restarts;
  }

  get cancellations(): number {
    return this.#counts.failures.CANCELED;
  }

  restarted(): void {
    this.#counts.restarts += 1;
  }

  forBatcher(pads: boolean): BatchMeter {
    this.batcher = { pads };
    return this.#counts.batcher;
  }

  watch(gauges: ModelGauges): Disposable {
    this.gauges.add(gauges);
    return once(() => this.gauges.delete(gauges));
  }

  statistics(): ModelStatistics {
    return this.#counts.statistics(this.description.name, this.description.version);
  }

  [Symbol.dispose](): void {
    this.#release();
  }

  #answered(elapsedUs: number, waitedUs: number): void {
    this.#counts.lastInferenceMs = Date.now();
    this.#counts.requests.success.add(elapsedUs);
    this.#counts.requests.queue.add(waitedUs);
    if (!this.description.decoupled) this.firstResponses?.observe(elapsedUs / 1000);
  }
}
