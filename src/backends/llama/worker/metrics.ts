import type { Labels, Metrics } from "../../../api/model.ts";
import { US_PER_SECOND } from "../../../base/clock.ts";
import { TOKEN_METRICS } from "../../../metrics/token-families.ts";
import type { InstancePlan } from "../plan.ts";
import type { Scheduler } from "./scheduler.ts";

const FIRST_TOKEN_BUCKETS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120];
const NEXT_TOKEN_BUCKETS = [0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10];

type Key = keyof typeof TOKEN_METRICS;

function family(key: Key): readonly [name: string, help: string] {
  return TOKEN_METRICS[key];
}

/** An instance's token metrics. They gather here between reports, so that a step need not wake the server. */
export class TokenMetrics {
  readonly #metrics: Metrics;
  readonly #labels: Labels;
  readonly #instance: string;
  #firstUs: number[] = [];
  #nextUs: number[] = [];
  #promptTokens = 0;
  #cachedTokens = 0;

  constructor(metrics: Metrics, { model, version, instance }: InstancePlan) {
    this.#metrics = metrics;
    this.#labels = { model, version: String(version) };
    this.#instance = instance.kind === "GPU" ? `${instance.name}:${instance.deviceId}` : instance.name;
  }

  firstToken(afterUs: number, promptTokens: number, cachedTokens: number): void {
    this.#firstUs.push(afterUs);
    this.#promptTokens += promptTokens;
    this.#cachedTokens += cachedTokens;
  }

  nextToken(afterUs: number): void {
    this.#nextUs.push(afterUs);
  }

  report(scheduler: Scheduler): void {
    const { cache } = scheduler;
    this.#observe("firstToken", FIRST_TOKEN_BUCKETS, this.#firstUs);
    this.#observe("nextToken", NEXT_TOKEN_BUCKETS, this.#nextUs);
    this.#add("promptTokens", this.#promptTokens);
    this.#add("cachedTokens", this.#cachedTokens);
    this.#add("generatedTokens", this.#firstUs.length + this.#nextUs.length);
    this.#add("preemptions", scheduler.preemptions);
    this.#set("running", scheduler.runningCount);
    this.#set("kvUsed", cache.busyCells);
    this.#set("kvCapacity", cache.capacity);
    this.#firstUs = [];
    this.#nextUs = [];
    this.#promptTokens = this.#cachedTokens = scheduler.preemptions = 0;
  }

  #observe(key: Key, buckets: readonly number[], timesUs: readonly number[]): void {
    const histogram = this.#metrics.histogram(...family(key), buckets);
    for (const us of timesUs) histogram.observe(us / US_PER_SECOND, this.#labels);
  }

  #add(key: Key, amount: number): void {
    this.#metrics.counter(...family(key)).increment(amount, this.#labels);
  }

  #set(key: Key, value: number): void {
    this.#metrics.gauge(...family(key)).set(value, { ...this.#labels, model_instance: this.#instance });
  }
}
