import type { Clock } from "../base/clock.ts";
import { BatchCounts } from "./batch-meter.ts";
import { RecentQuantiles } from "./recent-quantiles.ts";
import type { Duration, ModelStatistics } from "./statistics.ts";

/** How often something happened, and how long it took in all. */
export class Tally {
  count = 0;
  totalUs = 0;
  /** Present only where a summary is exported. */
  readonly recent: RecentQuantiles | undefined;

  constructor(recent?: RecentQuantiles) {
    this.recent = recent;
  }

  add(durationUs: number): void {
    // A worker's clock can differ from ours by a hair, and a counter must never fall.
    const us = Math.max(durationUs, 0);
    this.count += 1;
    this.totalUs += us;
    this.recent?.observe(us);
  }
}

type Tallies<Name extends string> = Readonly<Record<Name, Tally>>;

const BATCH_STAGES = ["compute_input", "compute_infer", "compute_output"] as const;
const REQUEST_STAGES = ["success", "fail", "queue", ...BATCH_STAGES, "cache_hit", "cache_miss"] as const;
const RESPONSE_STAGES = [
  "compute_infer",
  "compute_output",
  "success",
  "fail",
  "empty_response",
  "cancel",
] as const;

/** Later responses of a stream count under the last key. */
export const MAX_RESPONSE_KEYS = 1024;

/** What one version of a model has done. Generations that overlap share it. */
export class ModelCounts {
  inferences = 0;
  executions = 0;
  restarts = 0;
  loadUs = 0;
  lastInferenceMs = 0;
  readonly failures = { REJECTED: 0, CANCELED: 0, BACKEND: 0, OTHER: 0 };
  readonly batcher = new BatchCounts();
  readonly requests: Tallies<(typeof REQUEST_STAGES)[number]>;
  readonly #batches = new Map<number, Tallies<(typeof BATCH_STAGES)[number]>>();
  readonly #responses = new Map<number, Tallies<(typeof RESPONSE_STAGES)[number]>>();

  constructor(summaries: boolean, clock: Clock) {
    this.requests = byName(
      REQUEST_STAGES,
      (stage) => new Tally(summaries && stage !== "fail" ? new RecentQuantiles(clock) : undefined),
    );
  }

  batchesOf(size: number): Tallies<(typeof BATCH_STAGES)[number]> {
    return talliesAt(this.#batches, size, BATCH_STAGES);
  }

  responsesAt(index: number): Tallies<(typeof RESPONSE_STAGES)[number]> {
    return talliesAt(this.#responses, Math.min(index, MAX_RESPONSE_KEYS - 1), RESPONSE_STAGES);
  }

  statistics(name: string, version: number): ModelStatistics {
    return {
      name,
      version: String(version),
      last_inference: this.lastInferenceMs,
      inference_count: this.inferences,
      execution_count: this.executions,
      inference_stats: durations(this.requests),
      response_stats: Object.fromEntries(
        [...this.#responses].map(([index, tallies]) => [index, durations(tallies)]),
      ),
      batch_stats: [...this.#batches]
        .sort(([a], [b]) => a - b)
        .map(([size, tallies]) => ({ batch_size: size, ...durations(tallies) })),
      memory_usage: [],
    };
  }
}

function byName<Name extends string, T>(names: readonly Name[], make: (name: Name) => T): Record<Name, T> {
  return Object.fromEntries(names.map((name) => [name, make(name)])) as Record<Name, T>;
}

function talliesAt<Name extends string>(
  table: Map<number, Tallies<Name>>,
  key: number,
  names: readonly Name[],
): Tallies<Name> {
  let tallies = table.get(key);
  if (!tallies) {
    tallies = byName(names, () => new Tally());
    table.set(key, tallies);
  }
  return tallies;
}

function durations<Name extends string>(tallies: Tallies<Name>): Record<Name, Duration> {
  return byName(Object.keys(tallies) as Name[], (name) => ({
    count: tallies[name].count,
    ns: Math.round(tallies[name].totalUs * 1000),
  }));
}
