import { invalid, quote } from "../base/status.ts";
import { FAMILIES } from "./families.ts";
import { Histogram } from "./histogram.ts";
import { type Family, namesOf, type Page, showLabels } from "./page.ts";
import { ROLLOUT_FAMILIES } from "./rollout-families.ts";

export type MetricKind = "counter" | "gauge" | "histogram";

/** Bounds a family's name, its description and the labels of a sample, each. */
export const MAX_TEXT_CHARACTERS = 4096;

const SERVER_NAMES: ReadonlySet<string> = new Set(
  Object.values({ ...FAMILIES, ...ROLLOUT_FAMILIES }).flatMap(namesOf),
);

/** One set of labels in a family. */
export interface Sample {
  readonly family: CustomFamily;
  readonly key: string;
  readonly labels: string;
  /** The lines that it takes on the page. */
  readonly series: number;
  readonly histogram: Histogram | undefined;
  value: number;
  holders: number;
}

export class CustomFamily implements Family {
  readonly name: string;
  readonly kind: MetricKind;
  readonly help: string;
  holders = 0;
  readonly #samples = new Map<string, Sample>();

  constructor(name: string, kind: MetricKind, help: string) {
    this.name = name;
    this.kind = kind;
    this.help = help;
  }

  /** The sample with these labels, or a new one that is not on the page until it is held. */
  sampleFor(labels: Readonly<Record<string, string>>, buckets: readonly number[] | undefined): Sample {
    const entries = Object.entries(labels);
    for (const [name] of entries) this.#checkLabelName(name);
    this.#checkBuckets(buckets);
    const shown = showLabels(entries);
    checkLength(`the labels of metric '${this.name}'`, shown);

    // To Prometheus, a label with no value is no label.
    const key = showLabels(entries.filter(([, value]) => value !== ""));
    const found = this.#samples.get(key);
    if (found && buckets && !found.histogram?.hasBuckets(buckets)) {
      throw invalid(
        `histogram '${this.name}' already has a metric with these labels and other buckets. ` +
          "Use the same buckets, or other labels; to change buckets, unload the model first.",
      );
    }
    if (found) return found;
    const histogram = buckets && new Histogram(buckets);
    const series = buckets ? buckets.length + 3 : 1;
    return { family: this, key, labels: shown, series, histogram, value: 0, holders: 0 };
  }

  samples(): Sample[] {
    return [...this.#samples.values()];
  }

  hold(sample: Sample): void {
    sample.holders += 1;
    this.#samples.set(sample.key, sample);
  }

  release(sample: Sample): void {
    sample.holders -= 1;
    if (sample.holders === 0) this.#samples.delete(sample.key);
  }

  addTo(page: Page): void {
    for (const { histogram, labels, value } of this.#samples.values()) {
      if (histogram) histogram.addTo(page, this, labels);
      else page.add(this, labels, value);
    }
  }

  #checkLabelName(name: string): void {
    if (!/^(?!__)[a-zA-Z_]\w*$/.test(name)) {
      throw invalid(
        `${quote(name)} cannot name a label of metric '${this.name}'. ` +
          "Use letters, digits and '_', and start with neither a digit nor '__'.",
      );
    }
    if (name === "le" && this.kind === "histogram") {
      throw invalid(`histogram '${this.name}' needs the label 'le' for its buckets. Choose another name.`);
    }
  }

  #checkBuckets(buckets: readonly number[] | undefined): void {
    if (this.kind !== "histogram") {
      if (buckets) throw invalid(`${this.kind} '${this.name}' cannot have buckets. Only a histogram can.`);
    } else if (!buckets) {
      throw invalid(`histogram '${this.name}' needs buckets. Pass their upper edges as 'buckets'.`);
    } else if (!buckets.every((edge, at) => edge > (buckets[at - 1] ?? Number.NEGATIVE_INFINITY))) {
      throw invalid(`the buckets of histogram '${this.name}' must be numbers, each greater than the last.`);
    }
  }
}

/** The families that models define. Whoever opens one closes it, and it goes when the last has. */
export class CustomFamilies {
  /** A histogram is here under each name that it takes up. */
  readonly #byName = new Map<string, CustomFamily>();

  /** The first description stands while the family lasts. */
  open(name: string, description: string, kind: MetricKind): CustomFamily {
    checkLength("the name of a metric family", name);
    if (!/^[a-zA-Z_:][\w:]*$/.test(name)) {
      throw invalid(
        `${quote(name)} cannot name a metric family. Use letters, digits, '_' and ':', and no digit first.`,
      );
    }
    checkLength(`the description of metric family '${name}'`, description);
    const found = this.#byName.get(name);
    const family = found?.name === name && found.kind === kind ? found : this.#add(name, description, kind);
    family.holders += 1;
    return family;
  }

  has(name: string): boolean {
    return this.#byName.has(name);
  }

  samplesOf(name: string): Sample[] {
    return this.#byName.get(name)?.samples() ?? [];
  }

  close(family: CustomFamily): void {
    family.holders -= 1;
    if (family.holders === 0) for (const name of namesOf(family)) this.#byName.delete(name);
  }

  addTo(page: Page): void {
    for (const [name, family] of this.#byName) if (name === family.name) family.addTo(page);
  }

  #add(name: string, description: string, kind: MetricKind): CustomFamily {
    const family = new CustomFamily(name, kind, description);
    const names = namesOf(family);
    for (const taken of names) {
      const other = this.#byName.get(taken);
      if (other || SERVER_NAMES.has(taken)) {
        const holder = other ? `${other.kind} '${other.name}'` : "the server";
        throw invalid(
          `cannot define ${kind} '${name}': ${holder} already exports '${taken}'. Choose another name.`,
        );
      }
    }
    for (const taken of names) this.#byName.set(taken, family);
    return family;
  }
}

function checkLength(what: string, text: string): void {
  if (text.length > MAX_TEXT_CHARACTERS) {
    throw invalid(`${what} can have at most ${MAX_TEXT_CHARACTERS} characters, not ${text.length}.`);
  }
}
