import { invalid, StatusError, unavailable } from "../base/status.ts";
import type { CustomFamilies, CustomFamily, MetricKind, Sample } from "./custom-families.ts";

export type { MetricKind };

/**
 * The custom metrics of one worker process. Handles are the worker's own numbers. Misuse throws a
 * StatusError and changes nothing. Families and samples are shared between owners: a sample stays until
 * every family handle through which it was opened has been closed, or its owner disposed.
 */
export interface MetricOwner extends Disposable {
  openFamily(handle: number, name: string, description: string, kind: MetricKind): void;
  /** Ends the metric handles that were opened through it. A handle that is not open is ignored. */
  closeFamily(handle: number): void;
  openMetric(
    handle: number,
    family: number,
    labels: Readonly<Record<string, string>>,
    buckets: readonly number[] | undefined,
  ): void;
  increment(handle: number, value: number): void;
  set(handle: number, value: number): void;
  observe(handle: number, value: number): void;
  value(handle: number): number;
}

/** Each is for one owner. */
export const MAX_SERIES = 50_000;
const MAX_FAMILY_HANDLES = 10_000;
const MAX_METRIC_HANDLES = 500_000;

/** What was opened through one family handle. */
interface OpenFamily {
  readonly family: CustomFamily;
  readonly samples: Set<Sample>;
  readonly metricHandles: number[];
}

export class CustomMetricOwner implements MetricOwner {
  readonly #shared: CustomFamilies;
  readonly #families = new Map<number, OpenFamily>();
  readonly #metrics = new Map<number, Sample>();
  #series = 0;
  #disposed = false;

  constructor(shared: CustomFamilies) {
    this.#shared = shared;
  }

  openFamily(handle: number, name: string, description: string, kind: MetricKind): void {
    if (this.#disposed) throw unavailable("an instance that has ended cannot define metrics");
    checkRoom(this.#families, handle, MAX_FAMILY_HANDLES, "MetricFamily");
    const family = this.#shared.open(name, description, kind);
    this.#families.set(handle, { family, samples: new Set(), metricHandles: [] });
  }

  closeFamily(handle: number): void {
    const open = this.#families.get(handle);
    if (!open) return;
    this.#families.delete(handle);
    for (const metric of open.metricHandles) this.#metrics.delete(metric);
    for (const sample of open.samples) {
      this.#series -= sample.series;
      open.family.release(sample);
    }
    this.#shared.close(open.family);
  }

  openMetric(
    handle: number,
    family: number,
    labels: Readonly<Record<string, string>>,
    buckets: readonly number[] | undefined,
  ): void {
    const open = this.#families.get(family);
    if (!open) throw familyIsGone();
    checkRoom(this.#metrics, handle, MAX_METRIC_HANDLES, "Metric");
    const sample = open.family.sampleFor(labels, buckets);
    if (!open.samples.has(sample)) {
      if (this.#series + sample.series > MAX_SERIES) {
        throw unavailable(
          `another metric of '${open.family.name}' would give this instance more than ${MAX_SERIES} series. ` +
            "Keep values without a bound, such as ids, out of labels.",
        );
      }
      this.#series += sample.series;
      open.samples.add(sample);
      open.family.hold(sample);
    }
    open.metricHandles.push(handle);
    this.#metrics.set(handle, sample);
  }

  increment(handle: number, value: number): void {
    const sample = this.#sample(handle);
    if (sample.histogram) throw wrongKind(sample, "increment", "observe");
    if (sample.family.kind === "counter" && !(value >= 0)) {
      throw invalid(
        `counter '${sample.family.name}' cannot be incremented by ${value}. Use a gauge for a value that falls.`,
      );
    }
    sample.value += value;
  }

  set(handle: number, value: number): void {
    const sample = this.#sample(handle);
    if (sample.family.kind !== "gauge")
      throw wrongKind(sample, "set", sample.histogram ? "observe" : "increment");
    sample.value = value;
  }

  observe(handle: number, value: number): void {
    const sample = this.#sample(handle);
    if (!sample.histogram) throw wrongKind(sample, "observe", "increment");
    if (Number.isNaN(value)) throw invalid(`histogram '${sample.family.name}' has no bucket for NaN.`);
    sample.histogram.observe(value);
  }

  value(handle: number): number {
    const sample = this.#sample(handle);
    if (sample.histogram) throw wrongKind(sample, "value", "the metrics page");
    return sample.value;
  }

  [Symbol.dispose](): void {
    this.#disposed = true;
    for (const handle of this.#families.keys()) this.closeFamily(handle);
  }

  #sample(handle: number): Sample {
    const sample = this.#metrics.get(handle);
    if (!sample) throw familyIsGone();
    return sample;
  }
}

function checkRoom(open: ReadonlyMap<number, unknown>, handle: number, limit: number, type: string): void {
  if (open.has(handle)) throw new StatusError("ALREADY_EXISTS", `${type} handle ${handle} is already open`);
  if (open.size >= limit) {
    throw unavailable(`this instance already has ${limit} ${type} objects. Make each one once, and keep it.`);
  }
}

function familyIsGone(): StatusError {
  return new StatusError(
    "NOT_FOUND",
    "the metric's 'MetricFamily' has been deleted. Keep the family for as long as you use its metrics.",
  );
}

function wrongKind({ family }: Sample, operation: string, remedy: string): StatusError {
  return new StatusError(
    "UNSUPPORTED",
    `${family.kind} '${family.name}' does not support ${operation}. Use ${remedy}.`,
  );
}
