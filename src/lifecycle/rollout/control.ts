import { Leases } from "../../base/lease.ts";
import { invalid, messageOf, quote, StatusError } from "../../base/status.ts";
import { NO_ROLLOUT, type RolloutSettings, type Shares, showShares, TRAFFIC } from "../../config/rollout.ts";
import type { Catalog } from "../catalog.ts";
import type { EnsembleLinker } from "../ensembles.ts";
import type { ModelEntry, ServingVersion } from "../entry.ts";
import type { LifecycleParts } from "../parts.ts";
import type { StagedVersion } from "../versions.ts";
import { TrafficOverrides } from "./overrides.ts";
import { checkShares, type Generations } from "./rollout.ts";
import type { FailedShadow, LateShadow } from "./stage-shadow.ts";

/** Puts splits and shadows in force: those of a load, and those that the API sets over them. */
export class RolloutControl {
  readonly overrides: TrafficOverrides;
  /** Whether any model has had a split or a shadow. Until then requests carry nothing for them. */
  isUsed = false;
  /** One for each shadow that is starting after its load has ended, until it serves or is gone. */
  readonly lateShadows = new Leases();
  readonly #catalog: Catalog;
  readonly #ensembles: EnsembleLinker;
  readonly #parts: LifecycleParts;
  readonly #closed: AbortSignal;

  constructor(catalog: Catalog, ensembles: EnsembleLinker, parts: LifecycleParts, closed: AbortSignal) {
    this.#closed = closed;
    this.overrides = parts.trafficOverrides ?? new TrafficOverrides();
    this.#catalog = catalog;
    this.#ensembles = ensembles;
    this.#parts = parts;
  }

  /** Those that an override sends requests to. A load keeps them, whatever its configuration says. */
  keptVersions(entry: ModelEntry): number[] {
    return [...(this.overrides.get(entry) ?? [])].flatMap(([version, share]) => (share > 0 ? version : []));
  }

  /** Throws unless a load can commit these versions. Those that replace a refused one may lack an override's. */
  check(
    entry: ModelEntry,
    next: readonly ServingVersion[],
    { shares, shadow }: RolloutSettings,
    isFallback = false,
  ): void {
    const generations = generationsOf(next);
    // Also under an override, so that clearing it cannot fail.
    if (shares) checkShares(shares, generations, shadow?.version, quote(TRAFFIC));
    const override = isFallback ? this.#overrideAmong(entry, generations) : this.overrides.get(entry);
    try {
      if (override) checkShares(override, generations, shadow?.version, "the override from the API");
    } catch (error) {
      throw invalid(`${messageOf(error)} Or clear the override: DELETE /v2/models/${entry.name}/traffic.`);
    }
  }

  /** Swaps a model's versions and its settings at once. `check` has passed them. */
  commit(entry: ModelEntry, next: readonly ServingVersion[], settings: RolloutSettings): void {
    const { settings: before, shadow } = entry.rollout;
    const wasServing = entry.serving.size > 0;
    const { log } = this.#parts;
    const model = `model ${quote(entry.name)}`;
    entry.rollout.awaitShadow(undefined);
    entry.serve(next);
    this.#apply(entry, settings, "by its configuration");

    const override = this.overrides.get(entry);
    if (override && !this.#overrideAmong(entry, entry.serving)) {
      log.warn(
        `${model} sets aside the traffic ${show(override)} from the API until its gate lets those versions load`,
      );
    } else if (override && (!wasServing || show(before.shares) !== show(settings.shares))) {
      log.warn(
        `${model} keeps the traffic ${show(override)} that was set through the API. ` +
          `For its configuration to count, send DELETE /v2/models/${entry.name}/traffic.`,
      );
    }
    const now = entry.rollout.shadow;
    if (now === shadow) return;
    if (!now) log.info(`${model} no longer has a shadow`);
    else if (now.hindrance) log.warn(`the shadow of ${model} gets no copies, because ${now.hindrance}`);
    else log.info(`${model} has version ${now.generation.version} as its shadow`);
  }

  shadowFailed(entry: ModelEntry, { version, failure }: FailedShadow): void {
    if (this.#closed.aborted) return;
    entry.shadowFailed(version, failure);
    this.#parts.log.error(
      `model ${quote(entry.name)} serves without its shadow, version ${version}, which failed to load: ${failure}`,
    );
  }

  /** Takes the shadow over from a load that has just committed. The model's next load or unload stops it. */
  awaitShadow(entry: ModelEntry, late: LateShadow<StagedVersion>): void {
    const { log } = this.#parts;
    const shadow = `the shadow of model ${quote(entry.name)}`;
    log.info(`${shadow}, version ${late.version}, is still starting, and joins when it is ready`);
    entry.rollout.awaitShadow(late);
    this.#join(entry, late).catch((error: unknown) =>
      log.error(`the teardown of ${shadow} failed: ${messageOf(error)}`),
    );
  }

  /** The model must serve. It takes effect before this returns its promise. */
  async override(entry: ModelEntry, shares: Shares): Promise<void> {
    if (entry.definition)
      throw invalid(
        `${quote(entry.name)} is an ensemble, whose versions all have the same steps. Split a step's model.`,
      );
    checkShares(
      shares,
      generationsOf(entry.serving.values()),
      entry.rollout.settings.shadow?.version,
      "'traffic'",
    );
    this.overrides.set(entry, shares);
    const lasts = this.overrides.file ? "" : ", until the server stops (see --traffic-overrides-file)";
    this.#change(entry, `through the API${lasts}`);
    await this.#save();
  }

  /** Also for a model that does not serve, whose load the override may be what stops. False if it had none. */
  async clear(name: string): Promise<boolean> {
    const models = this.overrides.named(name);
    for (const model of models) {
      this.overrides.set(model, undefined);
      const entry = this.#catalog.named(name).find(({ namespace }) => namespace === model.namespace);
      if (entry?.latest && !entry.definition) this.#change(entry, "since its override was cleared");
      else this.#parts.log.info(`the override of the traffic of model ${quote(name)} was cleared`);
      entry?.forgetAttempt();
    }
    await this.#save();
    return models.length > 0;
  }

  async #join(entry: ModelEntry, late: LateShadow<StagedVersion>): Promise<void> {
    using _lease = this.lateShadows.take();
    await using outcome = await late.outcome;
    if (!entry.rollout.stopAwaiting(late)) return;
    if ("failure" in outcome) return this.shadowFailed(entry, outcome);
    const { generation, key } = outcome;
    outcome.commit();
    this.commit(entry, [...entry.serving.values(), { generation, key }], entry.rollout.settings);
    this.#ensembles.relinkAll();
  }

  #change(entry: ModelEntry, why: string): void {
    this.#apply(entry, entry.rollout.settings, why, true);
    this.#ensembles.relinkAll();
  }

  #apply(entry: ModelEntry, settings: RolloutSettings, why: string, isAlwaysLogged = false): void {
    const { rollout } = entry;
    const before = show(rollout.split?.shares);
    const override = this.#overrideAmong(entry, entry.serving);
    rollout.update(generationsOf(entry.serving.values()), settings, override ?? settings.shares, this.#parts);
    this.isUsed ||= settings !== NO_ROLLOUT || override !== undefined;
    const after = show(rollout.split?.shares);
    if (isAlwaysLogged || (after !== before && !override))
      this.#parts.log.info(
        `the traffic of model ${quote(entry.name)} goes from ${before} to ${after} ${why}`,
      );
  }

  /** The override, if each version with a share in it is among these. */
  #overrideAmong(entry: ModelEntry, versions: ReadonlyMap<number, unknown>): Shares | undefined {
    return this.keptVersions(entry).every((version) => versions.has(version))
      ? this.overrides.get(entry)
      : undefined;
  }

  async #save(): Promise<void> {
    await this.overrides.save().catch((error: unknown) => {
      const message = `the change is in force, but a restart would undo it, because it could not be saved: ${messageOf(error)}`;
      this.#parts.log.error(message);
      throw new StatusError(
        "INTERNAL",
        `${message}. Send it again once --traffic-overrides-file can be written.`,
      );
    });
  }
}

function show(shares: Shares | undefined): string {
  return shares ? quote(showShares(shares)) : "the highest version";
}

function generationsOf(versions: Iterable<ServingVersion>): Generations {
  return new Map(Array.from(versions, ({ generation }) => [generation.version, generation]));
}
