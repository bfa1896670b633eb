import { setMaxListeners } from "node:events";
import type { Leases } from "../base/lease.ts";
import { unavailable } from "../base/status.ts";
import type { Call } from "../contract/call.ts";
import { type InferRequest, SEQUENCE_START } from "../contract/inference.ts";
import type { LoadOverrides, Models } from "../contract/models.ts";
import type { Generation } from "../model/generation.ts";
import { checkModelName } from "../repository/repository.ts";
import { Catalog } from "./catalog.ts";
import { ModelControl } from "./control.ts";
import { EnsembleLinker } from "./ensembles.ts";
import type { ModelEntry, VersionState } from "./entry.ts";
import { gateMetrics } from "./gate-refusals.ts";
import { Mounts } from "./mounts.ts";
import { OnDemandLoader } from "./on-demand/on-demand-loader.ts";
import type { LifecycleOptions, LifecycleParts } from "./parts.ts";
import { Poller } from "./poller.ts";
import { RolloutControl } from "./rollout/control.ts";
import { rolloutMetrics } from "./rollout/report.ts";
import { refuseSequence } from "./rollout/shadow.ts";
import { shutDown } from "./shutdown.ts";

export interface IndexRow extends Partial<VersionState> {
  readonly name: string;
}

/** The models of a server, from its start to its shutdown. */
export class Lifecycle implements Models {
  readonly catalog: Catalog;
  readonly rollouts: RolloutControl;
  /** Only in on-demand mode. */
  readonly onDemand: OnDemandLoader | undefined;
  readonly #parts: LifecycleParts;
  readonly #options: LifecycleOptions;
  readonly #control: ModelControl;
  readonly #mounts: Mounts;
  readonly #closing = new AbortController();
  readonly #abandoning = new AbortController();
  #poller: Poller | undefined;
  #shutdown: Promise<boolean> | undefined;

  constructor(parts: LifecycleParts, options: LifecycleOptions) {
    this.#parts = parts;
    this.#options = options;
    this.catalog = new Catalog(parts.log);
    setMaxListeners(0, this.#abandoning.signal); // One for each instance that is starting.
    const ensembles = new EnsembleLinker(this.catalog, parts);
    this.rollouts = new RolloutControl(this.catalog, ensembles, parts, this.#closing.signal);
    const host = {
      catalog: this.catalog,
      ensembles,
      rollouts: this.rollouts,
      closed: this.#closing.signal,
      abandoned: this.#abandoning.signal,
      modelsFor: (entry: ModelEntry): Models => this.#modelsFor(entry),
    };
    this.#control = new ModelControl(host, parts, options);
    this.#mounts = new Mounts(parts.store, this.catalog, this.#control, options.namespacing);
    this.onDemand =
      options.controlMode === "on-demand"
        ? new OnDemandLoader({ ...host, control: this.#control }, parts, options)
        : undefined;
  }

  /** Loads the first models, and returns their failures. Throws if a repository cannot be read. */
  async start(): Promise<unknown[]> {
    const { controlMode, startupModels, pollSecs } = this.#options;
    let models = await this.#parts.store.list();
    if (this.#takesRequests() && !startupModels.includes("*")) {
      for (const name of startupModels) checkModelName(name);
      models = new Map(startupModels.map((name) => [name, models.get(name) ?? []]));
    }
    const failures = await this.#control.loadAll(models, "start");
    if (controlMode === "poll" && pollSecs > 0 && !this.#shutdown) {
      this.#poller = new Poller(this.#control, this.catalog, this.#parts, pollSecs);
    }
    this.onDemand?.review();
    return failures;
  }

  /** See `Models`. An open sequence stays with its generation, even one that is on its way out. */
  route(
    name: string,
    version: number,
    call: Call,
    start: (target: Generation) => void,
    from?: ModelEntry,
  ): void {
    const { onDemand } = this;
    const namespace = from?.namespace;
    if (onDemand?.holdsUp(name, version, call.request)) {
      onDemand.enqueue(
        name,
        call,
        () => this.#start(name, version, namespace, call, start),
        from && (from.loading?.chain ?? []),
      );
    } else {
      this.#start(name, version, namespace, call, start);
    }
  }

  /** For a call that names no version, once one has been found for it. The model's shadow gets its copy. */
  routeTo(target: Generation, call: Call, start: (target: Generation) => void, namespace?: string): void {
    const rollout = this.rollouts.isUsed ? this.catalog.resolve(target.name, namespace)?.rollout : undefined;
    if (rollout) rollout.withShadow(call, target, start);
    else start(target);
  }

  /** Whether the request goes on with an open sequence, or with one whose start may still wait for a load. */
  mayContinue(name: string, version: number, request: InferRequest): boolean {
    if (request.sequenceId === undefined || request.flags & SEQUENCE_START) return false;
    return this.onDemand?.isAwaited(name) || !!this.catalog.continuing(name, version, undefined, request);
  }

  async isReady(name: string, version: number, namespace?: string): Promise<boolean> {
    try {
      if (this.onDemand?.mustLoad(name)) return await this.onDemand.canLoad(name);
      const main = this.catalog.serving(name, version, namespace);
      const live = version < 0 ? this.catalog.resolve(name, namespace)?.rollout.live() : undefined;
      return await areReady(live ?? [main]);
    } catch {
      return false;
    }
  }

  /** Whether every model that should serve does. A shadow, and a version that a split gives nothing, need not. */
  async allReady(): Promise<boolean> {
    const required = this.catalog.all().filter((entry) => entry.isRequired);
    if (required.some((entry) => entry.serving.size === 0)) return false;
    const needed = ({ rollout, serving }: ModelEntry): Generation[] =>
      rollout.split
        ? rollout.live()
        : Array.from(serving.values(), ({ generation }) => generation).filter(
            (each) => each !== rollout.shadow?.generation,
          );
    return areReady(required.flatMap(needed));
  }

  renderMetrics(): string {
    return rolloutMetrics(this.catalog.all(), this.rollouts.overrides) + gateMetrics(this.catalog.all());
  }

  async load(name: string, overrides: LoadOverrides, chain: readonly string[] = []): Promise<void> {
    this.#checkExplicit();
    await this.#control.load(name, overrides, chain).finally(() => this.onDemand?.review());
  }

  async unload(name: string, dependents: boolean, chain: readonly string[] = []): Promise<void> {
    this.#checkExplicit();
    await this.#control.unload(name, dependents, chain);
  }

  /** See `Mounts`. */
  async mount(name: string, path: string): Promise<string> {
    this.#checkExplicit();
    return await this.#mounts.mount(name, path).finally(() => this.onDemand?.review());
  }

  unmount(name: string): Promise<void> {
    return this.#mounts.unmount(name);
  }

  /** Every model of the repositories, and every other that has been loaded. */
  async index(): Promise<IndexRow[]> {
    const listed = await this.#parts.store.list();
    const names = new Set([...listed.keys(), ...this.catalog.all().map(({ name }) => name)]);
    return [...names].sort().flatMap((name) => {
      const rows = this.catalog
        .named(name)
        .flatMap((entry) => entry.states().map((state) => ({ name, ...state })));
      return rows.length > 0 || !listed.has(name) ? rows : [{ name }];
    });
  }

  /** The models that the repositories hold now. */
  async folders(): Promise<Pick<ModelEntry, "name" | "namespace">[]> {
    return [...(await this.#parts.store.list())].flatMap(([name, repositories]) =>
      (this.#options.namespacing ? repositories : [undefined]).map((namespace) => ({ name, namespace })),
    );
  }

  /** See `shutDown`. A second call waits for the first. */
  shutDown(accepted: Leases, timeoutUs: number): Promise<boolean> {
    this.#poller?.[Symbol.dispose]();
    const host = {
      catalog: this.catalog,
      control: this.#control,
      lateShadows: this.rollouts.lateShadows,
      closing: this.#closing,
      abandoning: this.#abandoning,
    };
    this.#shutdown ??= shutDown(host, this.#parts, accepted, timeoutUs);
    return this.#shutdown;
  }

  #start(
    name: string,
    version: number,
    namespace: string | undefined,
    call: Call,
    start: (target: Generation) => void,
  ): void {
    const { catalog } = this;
    const { request, context } = call;
    const target =
      catalog.continuing(name, version, namespace, request) ??
      catalog.choose(name, version, namespace, context.routing, request);
    if (context.routing?.isForShadow) refuseSequence(request, target);
    if (version < 0) this.routeTo(target, call, start, namespace);
    else start(target);
  }

  #takesRequests(): boolean {
    return this.#options.controlMode === "explicit" || this.onDemand !== undefined;
  }

  #checkExplicit(): void {
    if (this.#takesRequests()) return;
    throw unavailable(
      "explicit model load / unload is not allowed if polling is enabled, or if the control mode is 'none'. " +
        "Start the server with --model-control-mode=explicit.",
    );
  }

  /** The other models, as one model sees them. */
  #modelsFor(entry: ModelEntry): Models {
    const chain = (): readonly string[] => entry.loading?.chain ?? [];
    return {
      route: (name, version, call, start) => this.route(name, version, call, start, entry),
      isReady: (name, version) => this.isReady(name, version, entry.namespace),
      load: (name, overrides) => this.load(name, overrides, chain()),
      unload: (name, dependents) => this.unload(name, dependents, chain()),
    };
  }
}

async function areReady(generations: readonly Generation[]): Promise<boolean> {
  return (await Promise.all(generations.map(({ runner }) => runner.isReady()))).every(Boolean);
}
