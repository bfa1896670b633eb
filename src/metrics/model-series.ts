import { type Clock, US_PER_SECOND } from "../base/clock.ts";
import { FAMILIES } from "./families.ts";
import { Histogram } from "./histogram.ts";
import { ModelCounts, type Tally } from "./model-counts.ts";
import { GenerationMeter, type MeterOptions, type ModelGauges, type ModelMeter } from "./model-meter.ts";
import type { MetricsOptions } from "./options.ts";
import { type Family, type Page, showLabels, withLabel } from "./page.ts";

const FIRST_RESPONSE_BUCKETS_MS = [100, 500, 2000, 5000];

/** The series of one version of a model, over all its live generations. */
export class ModelSeries {
  readonly #options: MetricsOptions;
  readonly #counts: ModelCounts;
  readonly #emptied: () => void;
  /** Oldest first. */
  readonly #meters = new Set<GenerationMeter>();

  /** `emptied` is called when the last meter has been disposed. */
  constructor(options: MetricsOptions, clock: Clock, emptied: () => void) {
    this.#options = options;
    this.#counts = new ModelCounts(options.summaryLatencies, clock);
    this.#emptied = emptied;
  }

  open(description: MeterOptions): ModelMeter {
    const histogram = this.#histogramWith(description.firstResponseBuckets ?? FIRST_RESPONSE_BUCKETS_MS);
    const meter: GenerationMeter = new GenerationMeter(description, this.#counts, histogram, () => {
      if (this.#meters.delete(meter) && this.#meters.size === 0) this.#emptied();
    });
    this.#meters.add(meter);
    return meter;
  }

  pids(): number[] {
    return this.#gauges().flatMap((gauges) => gauges.pids());
  }

  /** `residentBytes` is by pid, and undefined where the system does not tell. */
  addTo(page: Page, residentBytes: ReadonlyMap<number, number> | undefined): void {
    // A reload's tags and buckets show only once it has loaded, for it may yet fail.
    const meters = [...this.#meters];
    const shown = meters.findLast((meter) => meter.hasLoaded) ?? meters[0];
    if (!shown) return;
    const labels = labelsOf(shown.description);
    const labelsWith = (name: string, value: string): string => labelsOf(shown.description, [name, value]);
    const counts = this.#counts;
    const { requests } = counts;

    page.add(FAMILIES.successes, labels, requests.success.count);
    for (const [reason, count] of Object.entries(counts.failures)) {
      page.add(FAMILIES.failures, labelsWith("reason", reason), count);
    }
    page.add(FAMILIES.inferences, labels, counts.inferences);
    page.add(FAMILIES.executions, labels, counts.executions);
    page.add(FAMILIES.pending, labels, sum(this.#gauges().map((gauges) => gauges.pending())));
    page.add(FAMILIES.loadTime, labels, counts.loadUs / US_PER_SECOND);

    this.#addLatency(page, labels, requests.success, FAMILIES.requestTotal, FAMILIES.requestSummary);
    this.#addLatency(page, labels, requests.queue, FAMILIES.queueTotal, FAMILIES.queueSummary);
    this.#addLatency(page, labels, requests.compute_input, FAMILIES.inputTotal, FAMILIES.inputSummary);
    this.#addLatency(page, labels, requests.compute_infer, FAMILIES.inferTotal, FAMILIES.inferSummary);
    this.#addLatency(page, labels, requests.compute_output, FAMILIES.outputTotal, FAMILIES.outputSummary);
    shown.firstResponses?.addTo(page, FAMILIES.firstResponse, labels);

    if (this.#options.cache && shown.description.cached) {
      page.add(FAMILIES.cacheHits, labels, requests.cache_hit.count);
      page.add(FAMILIES.cacheMisses, labels, requests.cache_miss.count);
      this.#addLatency(page, labels, requests.cache_hit, FAMILIES.cacheHitTotal, FAMILIES.cacheHitSummary);
      this.#addLatency(page, labels, requests.cache_miss, FAMILIES.cacheMissTotal, FAMILIES.cacheMissSummary);
    }

    if (shown.batcher) counts.batcher.addTo(page, labelsWith, shown.batcher.pads);

    const pids = this.pids();
    page.add(FAMILIES.restarts, labels, counts.restarts);
    page.add(FAMILIES.instances, labels, pids.length);
    const agesUs = this.#gauges().map((gauges) => gauges.executionAgeUs());
    page.add(FAMILIES.executionAge, labels, Math.max(0, ...agesUs) / US_PER_SECOND);
    if (!residentBytes) return;
    const sizes = this.#gauges().flatMap((gauges) => {
      const shares = gauges.memoryShares?.();
      return gauges.pids().map((pid, index) => (residentBytes.get(pid) ?? 0) * (shares?.[index] ?? 1));
    });
    page.add(FAMILIES.modelMemory, labels, Math.round(sum(sizes)));
  }

  #addLatency(page: Page, labels: string, tally: Tally, counter: Family, summary: Family): void {
    const totalUs = Math.round(tally.totalUs);
    if (this.#options.counterLatencies) page.add(counter, labels, totalUs);
    if (!tally.recent) return;
    page.add(summary, labels, tally.count, "_count");
    page.add(summary, labels, totalUs, "_sum");
    // The format wants them in increasing order.
    const quantiles = this.#options.summaryQuantiles.map(({ quantile }) => quantile).sort((a, b) => a - b);
    for (const quantile of new Set(quantiles)) {
      page.add(summary, withLabel(labels, "quantile", quantile), tally.recent.at(quantile));
    }
  }

  #histogramWith(buckets: readonly number[]): Histogram | undefined {
    if (!this.#options.histogramLatencies) return undefined;
    const alike = [...this.#meters].find((meter) => meter.firstResponses?.hasBuckets(buckets));
    return alike?.firstResponses ?? new Histogram(buckets);
  }

  #gauges(): ModelGauges[] {
    return [...this.#meters].flatMap((meter) => [...meter.gauges]);
  }
}

function labelsOf({ name, version, namespace, tags }: MeterOptions, ...more: [string, string][]): string {
  const labels = new Map([["model", name], ["version", String(version)], ...more]);
  if (namespace !== undefined) labels.set("namespace", namespace);
  for (const [tag, value] of Object.entries(tags)) {
    // One bad label name would make Prometheus refuse the whole page. It reserves two leading underscores.
    labels.set(`_${tag}`.replace(/\W/g, "_").replace(/^_+/, "_"), value);
  }
  return showLabels(labels);
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}
