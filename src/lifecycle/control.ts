import { Leases } from "../base/lease.ts";
import { once } from "../base/scope.ts";
import { invalid, quote } from "../base/status.ts";
import { stepModels } from "../config/tensor-specs.ts";
import type { LoadOverrides } from "../contract/models.ts";
import { checkModelName } from "../repository/repository.ts";
import type { EnsembleDefinition, ModelEntry } from "./entry.ts";
import { Loader, type LoaderHost, type LoadRequest } from "./loader.ts";
import { ModelLocks, tooManyLoads } from "./model-locks.ts";
import type { LifecycleOptions, LifecycleParts } from "./parts.ts";

/** Loads that belong together. A model that several of them need is loaded once. */
interface LoadGroup extends Pick<LoadRequest, "cause" | "chain">, Disposable {
  /** Its number among all loads and unloads, in the order in which they were asked for. */
  readonly change: number;
  readonly loads: Map<string, Promise<EnsembleDefinition | undefined>>;
}

const MAX_OPERATIONS = 4096;

/** Loads and unloads by name: who goes first, and what comes and goes with an ensemble. */
export class ModelControl {
  /** One for each load or unload under way. */
  readonly operations = new Leases();
  /** How many unloads have taken effect, not counting evictions. */
  unloads = 0;
  readonly #host: LoaderHost;
  readonly #parts: LifecycleParts;
  readonly #namespacing: boolean;
  readonly #loader: Loader;
  readonly #locks = new ModelLocks();
  readonly #groups = new Set<LoadGroup>();
  #lastChange = 0;

  constructor(host: LoaderHost, parts: LifecycleParts, options: LifecycleOptions) {
    this.#host = host;
    this.#parts = parts;
    this.#namespacing = options.namespacing;
    this.#loader = new Loader(host, parts, options);
  }

  isBusy(name: string): boolean {
    return this.#locks.isBusy(name);
  }

  /** Whether a load or an unload concerns it, if only as the step of an ensemble that is not linked yet. */
  isWanted(entry: ModelEntry): boolean {
    return this.isBusy(entry.name) || this.#isInGroup(entry);
  }

  /** Answers at the commit. What it replaces drains behind. */
  async load(
    name: string,
    overrides: LoadOverrides,
    chain: readonly string[],
    cause: "request" | "mount" | "on-demand" = "request",
  ): Promise<void> {
    using _operation = this.#begin(name, chain);
    if (overrides.files && !overrides.config) {
      throw invalid(
        `failed to load ${quote(name)}: 'file:' parameters need a 'config' parameter beside them`,
      );
    }
    using group = this.#openGroup(cause, chain);
    const repositories = overrides.files ? [] : await this.#parts.store.locate(name);
    await this.#loadNamed(name, repositories, overrides, group);
  }

  /** Loads the models, or reloads those that have changed. Returns the failures. */
  async loadAll(models: ReadonlyMap<string, readonly string[]>, cause: "start" | "poll"): Promise<unknown[]> {
    using _operation = this.operations.take();
    using group = this.#openGroup(cause, []);
    const loads = Array.from(models, ([name, repositories]) =>
      this.#loadNamed(name, repositories, {}, group),
    );
    return (await Promise.allSettled(loads)).flatMap((each) =>
      each.status === "rejected" ? [each.reason] : [],
    );
  }

  /** Answers once admission has closed. Draining and teardown go on behind. */
  async unload(name: string, dependents: boolean, chain: readonly string[]): Promise<void> {
    using _operation = this.#begin(name, chain);
    await this.#unloadNamed(name, dependents, chain, () => true);
  }

  /** For a model whose folder has gone. */
  async remove(entry: ModelEntry): Promise<void> {
    using _operation = this.operations.take();
    // The lock is the name's, so a load in another namespace may hold it for long, or have filled its queue.
    if (this.#isInGroup(entry)) await this.#unloadNamed(entry.name, false, [], (each) => each === entry);
    else this.#unloadNow([entry], ++this.#lastChange);
  }

  /** Unloads at once, without taking its lock. Only a model that is not wanted. */
  evict(entry: ModelEntry, reason: string): void {
    entry.evict(reason);
    this.#host.ensembles.relinkAll();
  }

  /** Only once no load can commit any more. */
  unloadEverything(): void {
    for (const entry of this.#host.catalog.all()) entry.unload();
  }

  #isInGroup(entry: ModelEntry): boolean {
    const id = idOf(entry);
    return [...this.#groups].some(({ loads }) => loads.has(id));
  }

  #begin(name: string, chain: readonly string[]): Disposable {
    checkModelName(name);
    this.#host.closed.throwIfAborted();
    if (this.operations.count >= MAX_OPERATIONS) throw tooManyLoads();
    const held = [this.operations.take(), ...(chain.length > 0 ? [this.#loader.lendPermit()] : [])];
    return once(() => {
      for (const each of held) each[Symbol.dispose]();
    });
  }

  #openGroup(cause: LoadGroup["cause"], chain: readonly string[]): LoadGroup {
    const group: LoadGroup = {
      cause,
      chain,
      change: ++this.#lastChange,
      loads: new Map(),
      [Symbol.dispose]: () => this.#groups.delete(group),
    };
    this.#groups.add(group);
    return group;
  }

  async #loadNamed(
    name: string,
    repositories: readonly string[],
    overrides: LoadOverrides,
    group: LoadGroup,
  ): Promise<void> {
    if (repositories.length === 0 && !overrides.files) {
      const error = invalid(
        `failed to load ${quote(name)}, failed to poll from model repository: no repository has a folder of that name`,
      );
      if (group.cause === "start") this.#parts.log.error(error.message);
      throw error;
    }
    const loads = this.#requests(name, repositories, overrides, group).map((request) =>
      this.#loadWithSteps(request, group, []),
    );
    await allSettled(loads);
  }

  #requests(
    name: string,
    repositories: readonly string[],
    overrides: LoadOverrides,
    { cause, chain }: LoadGroup,
  ): LoadRequest[] {
    const request = { name, overrides, cause, chain };
    if (!this.#namespacing) return [{ ...request, namespace: undefined, repositories }];
    if (!overrides.files)
      return repositories.map((each) => ({ ...request, namespace: each, repositories: [each] }));
    // Sent files replace the model of that name, wherever it came from.
    return [
      { ...request, namespace: this.#host.catalog.resolve(name, undefined)?.namespace ?? "", repositories },
    ];
  }

  /** `above` are the ensembles that led here. */
  async #loadWithSteps(request: LoadRequest, group: LoadGroup, above: readonly string[]): Promise<void> {
    const id = idOf(request);
    if (above.includes(id)) return; // A cycle, which linking reports.
    const entry = (): ModelEntry => this.#host.catalog.entry(request.name, request.namespace);
    const load =
      group.loads.get(id) ??
      this.#locks.take(request.name, group.chain, () => this.#loadLocked(request, group));
    group.loads.set(id, load);
    const definition = await load;

    if (definition) {
      // Outside the ensemble's lock, so that no lock is held while another is awaited.
      const steps = stepModels(definition.config).map((step) =>
        this.#loadStep(step, request, group, [...above, id]),
      );
      const failure = await allSettled(steps).catch((error: unknown) => error);
      await this.#locks.take(request.name, group.chain, async () => {
        if (entry().isChangedAfter(group.change)) return; // A later load or unload has taken effect meanwhile.
        this.#loader.install(request, definition, group.cause === "poll" ? undefined : failure);
        entry().markChanged(group.change);
      });
    }
    if (above.length === 0 && group.cause !== "on-demand") entry().markLoadedByName();
  }

  async #loadLocked(request: LoadRequest, group: LoadGroup): Promise<EnsembleDefinition | undefined> {
    const definition = await this.#loader.load(request);
    const entry = this.#host.catalog.entry(request.name, request.namespace);
    if (!definition) entry.markChanged(group.change);
    return definition;
  }

  async #loadStep(
    name: string,
    ensemble: LoadRequest,
    group: LoadGroup,
    above: readonly string[],
  ): Promise<void> {
    checkModelName(name);
    // One that was loaded with overrides would lose them, and one that is waiting for this load would hang.
    const sent = this.#host.catalog.named(name).some((entry) => entry.isOverridden && entry.isLoaded);
    if (sent || group.chain.includes(name) || (group.cause === "poll" && this.#isBusyElsewhere(name, group)))
      return;
    const found = await this.#parts.store.locate(name);
    const own = found.filter((repository) => repository === ensemble.namespace);
    if (found.length === 0) return; // Linking says that it is missing.
    const requests = this.#requests(name, own.length > 0 ? own : found, {}, group);
    await allSettled(requests.map((request) => this.#loadWithSteps(request, group, above)));
  }

  #isBusyElsewhere(name: string, group: LoadGroup): boolean {
    const entries = this.#host.catalog.named(name);
    return this.isBusy(name) && !entries.some((entry) => group.loads.has(idOf(entry)));
  }

  async #unloadNamed(
    name: string,
    dependents: boolean,
    chain: readonly string[],
    applies: (entry: ModelEntry) => boolean,
  ): Promise<void> {
    const { catalog, ensembles } = this.#host;
    const change = ++this.#lastChange;
    const members = await this.#locks.take(name, chain, async () => {
      const entries = catalog.named(name).filter(applies);
      const steps = entries.flatMap((entry) => ensembles.membersOf(entry));
      this.#unloadNow(entries, change);
      return steps;
    });
    if (!dependents) return;
    const isNeeded = (entry: ModelEntry): boolean =>
      entry.isLoadedByName || catalog.all().some((other) => ensembles.membersOf(other).includes(entry));
    for (const member of members)
      await this.#unloadNamed(member.name, true, chain, (each) => each === member && !isNeeded(each));
  }

  #unloadNow(entries: readonly ModelEntry[], change: number): void {
    for (const entry of entries) {
      if (entry.isLoaded) this.#parts.log.info(`unloading model ${quote(entry.name)}`);
      entry.markChanged(change);
      entry.unload();
    }
    this.unloads += 1;
    this.#host.ensembles.relinkAll();
  }
}

function idOf({ namespace, name }: Pick<LoadRequest, "namespace" | "name">): string {
  return JSON.stringify([namespace, name]);
}

/** Waits for all, then throws the first failure. */
async function allSettled(work: readonly Promise<void>[]): Promise<void> {
  const failed = (await Promise.allSettled(work)).find((outcome) => outcome.status === "rejected");
  if (failed) throw failed.reason;
}
