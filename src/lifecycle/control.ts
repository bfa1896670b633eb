import { Leases } from "../base/lease.ts";
import { once } from "../base/scope.ts";
import { invalid, quote } from "../base/status.ts";
import { stepModels } from "../config/tensor-specs.ts";
import type { LoadOverrides } from "../contract/models.ts";
import { checkModelName } from "../repository/repository.ts";
import type { Blueprint, Entry } from "./entry.ts";
import { Loader, type LoaderHost, type Order } from "./loader.ts";
import { ModelLocks, tooManyLoads } from "./model-locks.ts";
import type { LifecycleOptions, LifecycleParts } from "./parts.ts";

/** Loads that belong together. A model that several of them need is loaded once. */
interface Round extends Pick<Order, "cause" | "chain">, Disposable {
  readonly ticket: number;
  readonly loads: Map<string, Promise<Blueprint | undefined>>;
}

const MAX_OPERATIONS = 4096;

/** Loads and unloads by name: who goes first, and what comes and goes with an ensemble. */
export class Control {
  /** One for each load or unload under way. */
  readonly operations = new Leases();
  /** How many unloads have taken effect, not counting evictions. */
  unloads = 0;
  readonly #host: LoaderHost;
  readonly #parts: LifecycleParts;
  readonly #namespacing: boolean;
  readonly #loader: Loader;
  readonly #turns = new ModelLocks();
  readonly #rounds = new Set<Round>();
  #lastTicket = 0;

  constructor(host: LoaderHost, parts: LifecycleParts, options: LifecycleOptions) {
    this.#host = host;
    this.#parts = parts;
    this.#namespacing = options.namespacing;
    this.#loader = new Loader(host, parts, options);
  }

  isBusy(name: string): boolean {
    return this.#turns.isBusy(name);
  }

  /** Whether a load or an unload concerns it, if only as the step of an ensemble that is not linked yet. */
  isWanted(entry: Entry): boolean {
    const id = idOf(entry);
    return this.isBusy(entry.name) || [...this.#rounds].some(({ loads }) => loads.has(id));
  }

  /** Answers at the commit. What it replaces drains behind. */
  async load(
    name: string,
    overrides: LoadOverrides,
    chain: readonly string[],
    cause: "request" | "demand" = "request",
  ): Promise<void> {
    using _operation = this.#begin(name, chain);
    if (overrides.files && !overrides.config) {
      throw invalid(
        `failed to load ${quote(name)}: 'file:' parameters need a 'config' parameter beside them`,
      );
    }
    using round = this.#round(cause, chain);
    const repositories = overrides.files ? [] : await this.#parts.store.locate(name);
    await this.#loadNamed(name, repositories, overrides, round);
  }

  /** Loads the models, or reloads those that have changed. Returns the failures. */
  async loadAll(models: ReadonlyMap<string, readonly string[]>, cause: "start" | "poll"): Promise<unknown[]> {
    using _operation = this.operations.take();
    using round = this.#round(cause, []);
    const loads = Array.from(models, ([name, repositories]) =>
      this.#loadNamed(name, repositories, {}, round),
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
  async remove(entry: Entry): Promise<void> {
    using _operation = this.operations.take();
    await this.#unloadNamed(entry.name, false, [], (each) => each === entry);
  }

  /** Unloads at once, without a turn. Only a model that is not wanted. */
  evict(entry: Entry, reason: string): void {
    this.#close(entry, reason);
    this.#host.ensembles.relinkAll();
  }

  /** Only once no load can commit any more. */
  unloadEverything(): void {
    for (const entry of this.#host.catalog.all()) this.#close(entry);
  }

  #begin(name: string, chain: readonly string[]): Disposable {
    checkModelName(name);
    this.#host.closed.throwIfAborted();
    if (this.operations.count >= MAX_OPERATIONS) throw tooManyLoads();
    const held = [this.operations.take(), ...(chain.length > 0 ? [this.#loader.lendPlace()] : [])];
    return once(() => {
      for (const each of held) each[Symbol.dispose]();
    });
  }

  #round(cause: Round["cause"], chain: readonly string[]): Round {
    const round: Round = {
      cause,
      chain,
      ticket: ++this.#lastTicket,
      loads: new Map(),
      [Symbol.dispose]: () => this.#rounds.delete(round),
    };
    this.#rounds.add(round);
    return round;
  }

  async #loadNamed(
    name: string,
    repositories: readonly string[],
    overrides: LoadOverrides,
    round: Round,
  ): Promise<void> {
    if (repositories.length === 0 && !overrides.files) {
      const error = invalid(
        `failed to load ${quote(name)}, failed to poll from model repository: no repository has a folder of that name`,
      );
      if (round.cause === "start") this.#parts.log.error(error.message);
      throw error;
    }
    const loads = this.#orders(name, repositories, overrides, round).map((order) =>
      this.#loadWithSteps(order, round, []),
    );
    await allSettled(loads);
  }

  #orders(
    name: string,
    repositories: readonly string[],
    overrides: LoadOverrides,
    { cause, chain }: Round,
  ): Order[] {
    const order = { name, overrides, cause, chain };
    if (!this.#namespacing) return [{ ...order, namespace: undefined, repositories }];
    if (!overrides.files)
      return repositories.map((each) => ({ ...order, namespace: each, repositories: [each] }));
    // Sent files replace the model of that name, wherever it came from.
    return [
      { ...order, namespace: this.#host.catalog.resolve(name, undefined)?.namespace ?? "", repositories },
    ];
  }

  /** `above` are the ensembles that led here. */
  async #loadWithSteps(order: Order, round: Round, above: readonly string[]): Promise<void> {
    const id = idOf(order);
    if (above.includes(id)) return; // A cycle, which linking reports.
    const entry = (): Entry => this.#host.catalog.entry(order.name, order.namespace);
    const load =
      round.loads.get(id) ?? this.#turns.take(order.name, round.chain, () => this.#loadInTurn(order, round));
    round.loads.set(id, load);
    const blueprint = await load;

    if (blueprint) {
      // Outside the turn, which therefore never waits for another.
      const steps = stepModels(blueprint.config).map((step) =>
        this.#loadStep(step, order, round, [...above, id]),
      );
      const failure = await allSettled(steps).catch((error: unknown) => error);
      await this.#turns.take(order.name, round.chain, async () => {
        if (entry().ticket > round.ticket) return; // A later load or unload has had its way meanwhile.
        this.#loader.install(order, blueprint, round.cause === "poll" ? undefined : failure);
        entry().ticket = round.ticket;
      });
    }
    if (above.length === 0 && round.cause !== "demand" && entry().isLoaded) entry().requested = true;
  }

  async #loadInTurn(order: Order, round: Round): Promise<Blueprint | undefined> {
    const blueprint = await this.#loader.load(order);
    const entry = this.#host.catalog.entry(order.name, order.namespace);
    if (!blueprint) entry.ticket = Math.max(entry.ticket, round.ticket);
    return blueprint;
  }

  async #loadStep(name: string, ensemble: Order, round: Round, above: readonly string[]): Promise<void> {
    checkModelName(name);
    // One that was loaded with overrides would lose them, and one that is waiting for this load would hang.
    const sent = this.#host.catalog.named(name).some((entry) => entry.overridden && entry.isLoaded);
    if (sent || round.chain.includes(name) || (round.cause === "poll" && this.#isBusyElsewhere(name, round)))
      return;
    const found = await this.#parts.store.locate(name);
    const own = found.filter((repository) => repository === ensemble.namespace);
    if (found.length === 0) return; // Linking says that it is missing.
    const orders = this.#orders(name, own.length > 0 ? own : found, {}, round);
    await allSettled(orders.map((order) => this.#loadWithSteps(order, round, above)));
  }

  #isBusyElsewhere(name: string, round: Round): boolean {
    const entries = this.#host.catalog.named(name);
    return this.isBusy(name) && !entries.some((entry) => round.loads.has(idOf(entry)));
  }

  async #unloadNamed(
    name: string,
    dependents: boolean,
    chain: readonly string[],
    applies: (entry: Entry) => boolean,
  ): Promise<void> {
    const { catalog, ensembles } = this.#host;
    const ticket = ++this.#lastTicket;
    const members = await this.#turns.take(name, chain, async () => {
      const entries = catalog.named(name).filter(applies);
      const steps = entries.flatMap((entry) => ensembles.membersOf(entry));
      for (const entry of entries) {
        if (entry.isLoaded) this.#parts.log.info(`unloading model ${quote(name)}`);
        entry.ticket = Math.max(entry.ticket, ticket);
        entry.configured = false;
        this.#close(entry);
      }
      this.unloads += 1;
      ensembles.relinkAll();
      return steps;
    });
    if (!dependents) return;
    const isNeeded = (entry: Entry): boolean =>
      entry.requested || catalog.all().some((other) => ensembles.membersOf(other).includes(entry));
    for (const member of members)
      await this.#unloadNamed(member.name, true, chain, (each) => each === member && !isNeeded(each));
  }

  #close(entry: Entry, reason?: string): void {
    entry.blueprint = entry.attempted = undefined;
    entry.requested = entry.expected = entry.overridden = false;
    entry.clearFailures();
    this.#host.catalog.replace(entry, [], reason);
  }
}

function idOf({ namespace, name }: Pick<Order, "namespace" | "name">): string {
  return JSON.stringify([namespace, name]);
}

/** Waits for all, then throws the first failure. */
async function allSettled(work: readonly Promise<void>[]): Promise<void> {
  const failed = (await Promise.allSettled(work)).find((outcome) => outcome.status === "rejected");
  if (failed) throw failed.reason;
}
