import { US_PER_SECOND } from "../../../base/clock.ts";
import { TOKEN_METRICS } from "../../../metrics/token-families.ts";
import type { ServerApi } from "../../../worker/child/server-api.ts";
import type { InstancePlan } from "../plan.ts";
import type { Scheduler } from "./scheduler.ts";

type Key = keyof typeof TOKEN_METRICS;

const KEYS = Object.keys(TOKEN_METRICS) as Key[];
const BUCKETS: Partial<Record<Key, readonly number[]>> = {
  firstToken: [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120],
  nextToken: [0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10],
};

/** An instance's token metrics. They gather here between reports, so that a step need not wake the server. */
export class TokenMetrics {
  readonly #server: ServerApi;
  readonly #firstSecs: number[] = [];
  readonly #nextSecs: number[] = [];
  #promptTokens = 0;
  #cachedTokens = 0;

  private constructor(server: ServerApi) {
    this.#server = server;
  }

  static async open(server: ServerApi, { model, version, instance }: InstancePlan): Promise<TokenMetrics> {
    const model_instance = instance.kind === "GPU" ? `${instance.name}:${instance.deviceId}` : instance.name;
    for (const key of KEYS) {
      const { name, kind, help: description } = TOKEN_METRICS[key];
      const buckets = BUCKETS[key]?.map(String) ?? null;
      const labels = { model, version: String(version), ...(kind === "gauge" && { model_instance }) };
      const handle = handleOf(key);
      await server.invoke({ op: "openFamily", handle, name, description, kind });
      await server.invoke({ op: "openMetric", handle, family: handle, labels, buckets });
    }
    return new TokenMetrics(server);
  }

  firstToken(afterUs: number, promptTokens: number, cachedTokens: number): void {
    this.#firstSecs.push(afterUs / US_PER_SECOND);
    this.#promptTokens += promptTokens;
    this.#cachedTokens += cachedTokens;
  }

  nextToken(afterUs: number): void {
    this.#nextSecs.push(afterUs / US_PER_SECOND);
  }

  report(scheduler: Scheduler): void {
    this.#update("increment", "promptTokens", this.#promptTokens);
    this.#update("increment", "cachedTokens", this.#cachedTokens);
    this.#update("increment", "generatedTokens", this.#firstSecs.length + this.#nextSecs.length);
    this.#update("increment", "preemptions", scheduler.preemptions);
    this.#promptTokens = this.#cachedTokens = scheduler.preemptions = 0;
    this.#server.notify({
      op: "observeAll",
      handle: handleOf("firstToken"),
      values: this.#firstSecs.splice(0),
    });
    this.#server.notify({
      op: "observeAll",
      handle: handleOf("nextToken"),
      values: this.#nextSecs.splice(0),
    });
    this.#update("set", "kvUsed", scheduler.cache.busyCells);
    this.#update("set", "kvCapacity", scheduler.cache.capacity);
    this.#update("set", "running", scheduler.runningCount);
  }

  #update(op: "increment" | "set", key: Key, value: number): void {
    if (op === "set" || value > 0) this.#server.notify({ op, handle: handleOf(key), value: String(value) });
  }
}

function handleOf(key: Key): number {
  return KEYS.indexOf(key) + 1;
}
