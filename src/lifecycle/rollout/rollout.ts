import { invalid, quote } from "../../base/status.ts";
import { NO_ROLLOUT, type RolloutSettings, type Shares, showShares } from "../../config/rollout.ts";
import type { Call, Routing } from "../../contract/call.ts";
import type { InferRequest, SequenceId } from "../../contract/inference.ts";
import type { Generation } from "../../model/generation.ts";
import type { ModelParts } from "../../model/parts.ts";
import type { Staged } from "../../model/staged.ts";
import { unlikeness } from "./likeness.ts";
import { Shadow } from "./shadow.ts";
import { Split } from "./split.ts";
import type { LateShadow } from "./stage-shadow.ts";

/** By version, ascending. */
export type Generations = ReadonlyMap<number, Generation>;

/** Where one model's requests go if they name no version. */
export class Rollout {
  readonly #name: string;
  #generations: Generations = new Map();
  #settings = NO_ROLLOUT;
  #split: Split | undefined;
  #shadow: Shadow | undefined;
  #lateShadow: LateShadow<Staged> | undefined;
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

  /** The one that will be the shadow once it has started. */
  get lateShadow(): LateShadow<Staged> | undefined {
    return this.#lateShadow;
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

  /** Stops the one that was awaited before. */
  awaitShadow(late: LateShadow<Staged> | undefined): void {
    this.#lateShadow?.stop();
    this.#lateShadow = late;
  }

  /** For one whose start has ended. False if it is no longer wanted. */
  stopAwaiting(late: LateShadow<Staged>): boolean {
    if (this.#lateShadow !== late) return false;
    this.#lateShadow = undefined;
    return true;
  }

  /** For a model that is unloaded, or an ensemble. */
  reset(generations: Generations): void {
    this.#generations = generations;
    this.awaitShadow(undefined);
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

  /**
   * The version for a new request or sequence. Under a split, all that one client request asks of this model goes
   * to the same. Without a `request`, it is the version that one is to be read by.
   */
  choose(routing: Routing | undefined, request?: InferRequest): Generation | undefined {
    const split = this.#split;
    if (!split) return this.#main;
    const isStateful = this.#main?.config.schedulingChoice.case === "sequenceBatching";
    // Only the start of a sequence takes a turn.
    if (isStateful && !request) return this.#main;
    const id = request?.sequenceId;
    const { stickyHeader } = this.#settings;
    const header = stickyHeader && routing?.headers[stickyHeader];
    const key = typeof header === "string" ? header : "";
    const chosen =
      (id !== undefined &&
        (isStateful ? this.#restarted(id) : this.#at(split.versionFor(key || String(id))))) ||
      this.#at(routing?.versions?.get(this)) ||
      this.#at(key ? split.versionFor(key) : split.next());
    if (routing && chosen) routing.versions = (routing.versions ?? new Map()).set(this, chosen.version);
    return chosen;
  }

  /** Runs `submit`, which gives the call to `live`, and then gives the shadow its copy. */
  withShadow(call: Call, live: Generation, submit: (live: Generation) => void): void {
    if (this.#shadow) this.#shadow.follow(call, live, submit);
    else submit(live);
  }

  /** Open on two versions, a sequence's later requests could go to the wrong one. */
  #restarted(id: SequenceId): Generation | undefined {
    return [...this.#generations.values()].find(
      (each) => each !== this.#shadow?.generation && each.hasOpenSequence(id),
    );
  }

  /** Never the shadow. */
  #at(version: number | undefined): Generation | undefined {
    const generation = this.#generations.get(version ?? -1);
    return generation === this.#shadow?.generation ? undefined : generation;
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
