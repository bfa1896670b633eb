import { invalid, messageOf } from "../base/status.ts";
import { parseShares, type Shares } from "../config/rollout.ts";
import type { ModelEntry } from "../lifecycle/entry.ts";
import type { Lifecycle } from "../lifecycle/lifecycle.ts";
import type { TrafficReport } from "../lifecycle/rollout/documents.ts";
import { trafficReport } from "../lifecycle/rollout/report.ts";

/** Reads and sets where a model's requests go if they name no version. It works in every control mode. */
export class TrafficService {
  readonly #lifecycle: Lifecycle;
  readonly #loadOnDemand: (name: string) => Promise<unknown>;

  constructor(lifecycle: Lifecycle, loadOnDemand: (name: string) => Promise<unknown>) {
    this.#lifecycle = lifecycle;
    this.#loadOnDemand = loadOnDemand;
  }

  /** Loads nothing. A model that has been unloaded has no versions, and may still have an override. */
  get(name: string): TrafficReport {
    const { catalog, rollouts } = this.#lifecycle;
    return trafficReport(catalog.resolve(name, undefined) ?? this.#serving(name), rollouts.overrides);
  }

  /** `traffic` is written as `despina.traffic` is. */
  async set(name: string, traffic: string): Promise<TrafficReport> {
    const shares = sharesOf(traffic);
    // Only a loaded model can say whether its versions fit the split.
    if (this.#lifecycle.onDemand?.mustLoad(name)) await this.#loadOnDemand(name);
    await this.#lifecycle.rollouts.override(this.#serving(name), shares);
    return this.get(name);
  }

  /** Undefined for a model that is known only by its override. */
  async clear(name: string): Promise<TrafficReport | undefined> {
    const { catalog, rollouts } = this.#lifecycle;
    const hadOverride = await rollouts.clear(name);
    return hadOverride && catalog.named(name).length !== 1 ? undefined : this.get(name);
  }

  #serving(name: string): ModelEntry {
    const { catalog } = this.#lifecycle;
    catalog.serving(name, -1, undefined); // Throws the reason if it does not.
    return catalog.resolve(name, undefined) as ModelEntry;
  }
}

function sharesOf(traffic: string): Shares {
  try {
    return parseShares(traffic);
  } catch (error) {
    throw invalid(`'traffic' ${messageOf(error)}`);
  }
}
