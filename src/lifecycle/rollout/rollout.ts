import { invalid, quote } from "../../base/status.ts";
import { NO_ROLLOUT, type RolloutSettings, type Shares, showShares } from "../../config/rollout.ts";
import type { Call, Routing } from "../../contract/call.ts";
import type { InferRequest } from "../../contract/inference.ts";
import type { Generation } from "../../model/generation.ts";
import type { ModelParts } from "../../model/parts.ts";
import { unlikeness } from "./likeness.ts";
import { Shadow } from "./shadow.ts";
import { Split } from "./split.ts";

/** By version, ascending. */
export type Generations = ReadonlyMap<number, Generation>;

/** Where one model's requests go if they name no version. */
export class Rollout {
  readonly #name: string;
  #generations: Generations = new Map();
  #settings = NO_ROLLOUT;
  #split: Split | undefined;
  #shadow: Shadow | undefined;
  #main: Generation | undefined;

  constructor(name: string) {
    this.#name = name;
  }

  /** As configured. */
  get settings(): RolloutSettings {
    return this.#settings;
  }

  /** In force: the override's, or else the configuration's. */
  get split(): Split | undefined {
    return this.#split;
  }

  /** Undefined also if its version failed to load. */
  get shadow(): Shadow | undefined {
    return this.#shadow;
  }

  /** The version that speaks for the model: the one with the largest share, or the highest that is no shadow. */
  get main(): Generation | undefined {
    return this.#main;
  }

  /** Those that get requests that name no version. */
  live(): Generation[] {
    if (!this.#split) return this.#main ? [this.#main] : [];
    return this.#split.versions.map((version) => this.#generations.get(version) as Generation);
  }

  /** Those that could get a share with no load, the main one first. */
  candidates(): Generation[] {
    const main = this.#main;
    if (!main) return [];
    const fits = (each: Generation): boolean =>
      each !== main && each !== this.#shadow?.generation && !unlikeness(main.description, each.description);
    return [main, ...[...this.#generations.values()].filter(fits)];
  }

  /** For a model that is unloaded, or an ensemble. */
  reset(generations: Generations): void {
    this.#generations = generations;
    this.#shadow?.close();
    this.#settings = NO_ROLLOUT;
    this.#split = this.#shadow = undefined;
    this.#main = [...generations.values()].at(-1);
  }

  /** `checkShares` has passed the shares. What has not changed goes on: the turns, and the shadow's counts. */
  update(
    generations: Generations,
    settings: RolloutSettings,
    shares: Shares | undefined,
    parts: ModelParts,
  ): void {
    this.#generations = generations;
    this.#settings = settings;
    if (!shares || !this.#split || showShares(shares) !== showShares(this.#split.shares))
      this.#split = shares && new Split(this.#name, shares);
    const shadowed = settings.shadow && generations.get(settings.shadow.version);
    if (this.#shadow?.generation !== shadowed) {
      this.#shadow?.close();
      this.#shadow = undefined;
    }
    if (shadowed && settings.shadow) {
      this.#shadow ??= new Shadow(shadowed, settings.shadow, parts);
      this.#shadow.settings = settings.shadow;
    }
    this.#main = this.#split
      ? generations.get(this.#split.main)
      : [...generations.values()].findLast((each) => each !== shadowed);
  }

  /** The version for a new request or sequence. All that one client request asks of this model goes to the same. */
  choose(routing: Routing | undefined, request?: InferRequest): Generation | undefined {
    if (!routing && !this.#split && !this.#shadow) return this.#main;
    const earlier = this.#generations.get(routing?.versions?.get(this) ?? -1);
    const kept = earlier === this.#shadow?.generation ? undefined : earlier;
    const chosen = this.#restarted(request) ?? kept ?? this.#pick(routing, request);
    if (routing && chosen) routing.versions = (routing.versions ?? new Map()).set(this, chosen.version);
    return chosen;
  }

  /** Runs `submit`, which gives the call to `live`, and then gives the shadow its copy. */
  withShadow(call: Call, live: Generation, submit: (live: Generation) => void): void {
    if (this.#shadow) this.#shadow.follow(call, live, submit);
    else submit(live);
  }

  /** Open on two versions, a sequence's later requests could go to the wrong one. */
  #restarted(request: InferRequest | undefined): Generation | undefined {
    const id = request?.sequenceId;
    return id === undefined
      ? undefined
      : [...this.#generations.values()].find((each) => each.hasOpenSequence(id));
  }

  #pick(routing: Routing | undefined, request: InferRequest | undefined): Generation | undefined {
    const split = this.#split;
    if (!split) return this.#main;
    const { stickyHeader } = this.#settings;
    const header = stickyHeader && routing?.headers[stickyHeader];
    // A model without sequence batching does not know which sequences it has seen.
    const isStateless = this.#main?.config.schedulingChoice.case !== "sequenceBatching";
    const key = (typeof header === "string" && header) || (isStateless && request?.sequenceId);
    return this.#generations.get(key ? split.versionFor(String(key)) : split.next());
  }
}

/** Throws unless these versions can share the traffic so. `source` says whose shares they are. */
export function checkShares(
  shares: Shares,
  generations: Generations,
  shadow: number | undefined,
  source: string,
): void {
  let first: Generation | undefined;
  for (const [version, share] of shares) {
    if (share === 0) continue;
    const generation = generations.get(version);
    const gives = `${source} gives ${share / 100}% to version ${version}`;
    if (version === shadow) throw invalid(`${gives}, which is the shadow. Remove 'despina.shadow' first.`);
    if (!generation) {
      throw invalid(
        `${gives}, which is not loaded. These are: ${[...generations.keys()].join(", ")}. ` +
          `To load another with no traffic, add it to 'despina.traffic' as ${quote(`${version}:0`)}.`,
      );
    }
    first ??= generation;
    const difference = unlikeness(first.description, generation.description);
    if (difference) {
      throw invalid(
        `${source} splits between versions ${first.version} and ${version}, which differ in ${difference}, so no ` +
          "client could rely on it. Declare it in the configuration so that both fit, or give one version 100%.",
      );
    }
  }
}
