import { backendNamed } from "../backends/table.ts";
import { US_PER_SECOND } from "../base/clock.ts";
import { Semaphore } from "../base/semaphore.ts";
import { invalid, messageOf, quote, StatusError } from "../base/status.ts";
import { agentsOf } from "../config/agents.ts";
import { ignoredSettings } from "../config/ignored.ts";
import { givenConfigToJson } from "../config/json.ts";
import { rolloutOf } from "../config/rollout.ts";
import { isEnsemble } from "../config/tensor-specs.ts";
import { validateConfig } from "../config/validate.ts";
import type { LoadOverrides, Models } from "../contract/models.ts";
import { readChatTemplate } from "../model/chat-template.ts";
import { readLabels } from "../model/labels.ts";
import { withinLoadLimit } from "../model/load-limit.ts";
import { UnwritableFile } from "../repository/sent-files.ts";
import type { Snapshot } from "../repository/store.ts";
import type { Catalog } from "./catalog.ts";
import type { EnsembleLinker } from "./ensembles.ts";
import type { EnsembleDefinition, ModelEntry } from "./entry.ts";
import { refusalIn, withoutRefused } from "./gate-refusals.ts";
import { snapshotKey } from "./keys.ts";
import type { LifecycleOptions, LifecycleParts } from "./parts.ts";
import type { RolloutControl } from "./rollout/control.ts";
import { type StagedOrShadow, stageVersions } from "./versions.ts";

/** One model to load. */
export interface LoadRequest {
  readonly name: string;
  readonly namespace: string | undefined;
  /** Those that hold the name. More than one is an error. */
  readonly repositories: readonly string[];
  readonly overrides: LoadOverrides;
  /** A failure at start or in a poll makes a strict server unready. A load on demand reloads nothing that serves. */
  readonly cause: "request" | "mount" | "on-demand" | "start" | "poll";
  /** The models whose `initialize` led to this load. */
  readonly chain: readonly string[];
}

export interface LoaderHost {
  readonly catalog: Catalog;
  readonly ensembles: EnsembleLinker;
  readonly rollouts: RolloutControl;
  /** Aborted when no further load may begin. */
  readonly closed: AbortSignal;
  /** Aborted when the loads under way must stop. None commits after that. */
  readonly abandoned: AbortSignal;
  modelsFor(entry: ModelEntry): Models;
}

/** Loads one model. The caller holds its lock. */
export class Loader {
  readonly #host: LoaderHost;
  readonly #parts: LifecycleParts;
  readonly #retries: number;
  readonly #onDemand: boolean;
  readonly #permits: Semaphore;

  constructor(host: LoaderHost, parts: LifecycleParts, options: LifecycleOptions) {
    this.#host = host;
    this.#parts = parts;
    this.#retries = options.loadRetries;
    this.#onDemand = options.controlMode === "on-demand";
    this.#permits = new Semaphore(options.loadConcurrency);
  }

  /** For a load that waits for another model's lock, whose holder may be waiting for a permit to load. */
  lendPermit(): Disposable {
    return this.#permits.widen();
  }

  /** An ensemble is only read: the caller loads its steps, and then installs the definition. */
  async load(request: LoadRequest): Promise<EnsembleDefinition | undefined> {
    const entry = this.#host.catalog.entry(request.name, request.namespace);
    if (request.cause === "on-demand" && entry.latest) return undefined;
    entry.beginLoad(request.chain);
    let versions: number[] = [];
    try {
      this.#host.closed.throwIfAborted();
      const found = await this.#read(request, this.#host.rollouts.keptVersions(entry));
      await using _found = found.folder;
      const { configFile } = found;
      if (configFile?.isEmpty && entry.hasSettings) throw emptied(configFile.path);
      versions = [...found.versions.keys()];
      // Instances that were restarted from changed files are a change too, even if the files are back.
      const isMixed = [...entry.serving.values()].some(({ generation }) => generation.runner.caveat);
      const isNew = entry.attempt(`${snapshotKey(found)} ${isMixed}`);
      const hasAgents = agentsOf(found.config).length > 0;
      // Each poll installs an ensemble anew, but does not run its agents again unless it has failed.
      const isRepeated = isEnsemble(found.config) && (!hasAgents || entry.failure !== undefined);
      if (request.cause === "poll" && !isNew && !isRepeated) return undefined;
      const snapshot = hasAgents ? await this.#runAgents(found, request) : found;
      await using _folder = hasAgents ? snapshot.folder : undefined;
      versions = [...snapshot.versions.keys()];
      if (isEnsemble(snapshot.config)) return await readDefinition(snapshot);
      entry.beginVersions(versions);
      entry.gate.loading(snapshot.config);
      await this.#serve(entry, snapshot, request).catch(async (error: unknown) => {
        const servesEarlier =
          entry.serving.size === 0 && (await this.#serveEarlier(entry, found, snapshot, request, error));
        // Whoever asked for this load must hear of the refusal. A start or a waiting request has a model to go on with.
        if (!servesEarlier || request.cause === "request") throw error;
        this.#failed(entry, request, versions, error);
      });
      return undefined;
    } catch (error) {
      throw this.#failed(entry, request, versions, error);
    } finally {
      entry.endLoad();
    }
  }

  /** `stepFailure` is the failure of a step's load, which is then the ensemble's too. */
  install(request: LoadRequest, definition: EnsembleDefinition, stepFailure: unknown): void {
    const entry = this.#host.catalog.entry(request.name, request.namespace);
    const before = entry.latest;
    try {
      this.#host.closed.throwIfAborted();
      // Linking would fill the gap with a model of the same name from another mounted folder.
      if (stepFailure && (entry.serving.size > 0 || request.cause === "mount")) throw stepFailure;
      this.#host.ensembles.install(entry, definition);
    } catch (error) {
      throw this.#failed(entry, request, definition.versions, stepFailure ?? error);
    }
    this.#succeeded(entry, request, true);
    if (entry.latest === before) return;
    const { log } = this.#parts;
    for (const { message } of ignoredSettings(definition.config, backendNamed(definition.config.backend)))
      log.warn(`model ${quote(entry.name)}: ${message}`);
    log.info(`loaded ensemble ${quote(entry.name)}`);
  }

  #read({ name, repositories, overrides }: LoadRequest, keptVersions: readonly number[]): Promise<Snapshot> {
    if (repositories.length > 1 && !overrides.files) {
      throw invalid(
        `model appears in two or more repositories: ${repositories.join(", ")}. ` +
          "Rename one, or use --model-namespacing=true.",
      );
    }
    return this.#parts.store.read(
      repositories[0] ?? "",
      name,
      { ...overrides, keptVersions },
      this.#host.closed,
    );
  }

  #runAgents(found: Snapshot, request: LoadRequest): Promise<Snapshot> {
    const { closed } = this.#host;
    return this.#withPermit(request, () =>
      withinLoadLimit(`model ${quote(request.name)}`, this.#parts, closed, (abort) =>
        this.#parts.runAgents(found, abort),
      ),
    );
  }

  /** A model that loads another from its `initialize` has a permit already, and must not wait for a second. */
  #withPermit<T>({ chain }: LoadRequest, job: () => Promise<T>): Promise<T> {
    return chain.length > 0 ? job() : this.#permits.run(job);
  }

  async #serve(
    entry: ModelEntry,
    snapshot: Snapshot,
    request: LoadRequest,
    isFallback = false,
  ): Promise<void> {
    const { ensembles, rollouts, abandoned } = this.#host;
    const { clock, log } = this.#parts;
    const startUs = clock.nowUs();
    const settings = rolloutOf(snapshot.config);
    const all = await this.#withPermit(request, () => this.#stageWithRetries(entry, snapshot));
    const staged = all.filter((each) => "generation" in each);
    try {
      abandoned.throwIfAborted();
      // Only now: the API may have set a split while the versions were starting.
      rollouts.check(entry, staged, settings, isFallback);
    } catch (error) {
      await Promise.all(all.map((version) => version[Symbol.asyncDispose]()));
      throw error;
    }

    // The commit: one synchronous step, so that no request sees half of it.
    for (const version of staged) version.commit();
    rollouts.commit(
      entry,
      staged.map(({ generation, key }) => ({ generation, key })),
      settings,
    );
    this.#succeeded(entry, request, snapshot.configFile?.isEmpty === false);
    ensembles.relinkAll();

    for (const shadow of all.filter((each) => "failure" in each)) rollouts.shadowFailed(entry, shadow);
    for (const shadow of all.filter((each) => "outcome" in each)) rollouts.awaitShadow(entry, shadow);

    const fresh = staged.filter(({ isNew }) => isNew).map(({ generation }) => generation.version);
    const seconds = ((clock.nowUs() - startUs) / US_PER_SECOND).toFixed(2);
    if (fresh.length > 0)
      log.info(`loaded model ${quote(entry.name)} version ${fresh.join(", ")} in ${seconds} s`);
  }

  /** Serves what would have gone on serving, had the server been running when the refused update came. */
  async #serveEarlier(
    entry: ModelEntry,
    { config: { modelRepositoryAgents } }: Snapshot,
    snapshot: Snapshot,
    request: LoadRequest,
    refusal: unknown,
  ): Promise<boolean> {
    const { log } = this.#parts;
    const model = `model ${quote(entry.name)}`;
    for (let fallback = await withoutRefused(snapshot, refusal); fallback; ) {
      try {
        // The files are read anew, so they need the agents even if one has taken them out of the configuration.
        const config = { ...fallback.config, modelRepositoryAgents };
        const overrides = { ...request.overrides, config: givenConfigToJson(config) };
        const found = await this.#read({ ...request, overrides }, fallback.keptVersions);
        await using _found = found.folder;
        const hasAgents = agentsOf(found.config).length > 0;
        const earlier = hasAgents ? await this.#runAgents(found, request) : found;
        await using _folder = hasAgents ? earlier.folder : undefined;
        const versions = [...earlier.versions.keys()];
        entry.beginVersions(versions);
        await this.#serve(entry, { ...earlier, configFile: snapshot.configFile }, request, true);
        log.warn(`${model} serves version ${versions.join(", ")}, because its gate refused a later one`);
        return true;
      } catch (error) {
        log.warn(`${model} cannot serve an earlier version in place of the refused one: ${messageOf(error)}`);
        fallback = await withoutRefused(snapshot, error);
      }
    }
    return false;
  }

  async #stageWithRetries(entry: ModelEntry, snapshot: Snapshot): Promise<StagedOrShadow[]> {
    const host = this.#host;
    for (let retries = 0; ; retries++) {
      host.closed.throwIfAborted();
      try {
        return await stageVersions(entry, snapshot, host.modelsFor(entry), this.#parts, host);
      } catch (error) {
        if (retries >= this.#retries || refusalIn(error)) throw error;
        this.#parts.log.warn(
          `model ${quote(entry.name)} failed to load, and is tried again: ${messageOf(error)}`,
        );
      }
    }
  }

  #succeeded(entry: ModelEntry, { overrides, cause }: LoadRequest, hasSettings: boolean): void {
    const isRequired = !this.#onDemand || cause === "start";
    entry.loadSucceeded({ isRequired, isOverridden: overrides.config !== undefined, hasSettings });
  }

  #failed(entry: ModelEntry, request: LoadRequest, versions: readonly number[], error: unknown): StatusError {
    const { closed } = this.#host;
    if (closed.aborted) return closed.reason;
    const reason = messageOf(error);
    const message = `failed to load ${quote(entry.name)}: ${reason}`;
    if (request.cause !== "poll" || entry.failure?.message !== reason) {
      this.#parts.log.error(
        entry.serving.size > 0 ? `${message}\nWhat was loaded before goes on serving.` : message,
      );
    }
    entry.gate.loadFailed(error);
    entry.loadFailed(invalid(reason), versions, request.cause === "start" || request.cause === "poll");
    return new StatusError(error instanceof UnwritableFile ? error.code : "INVALID_ARG", message, {
      cause: error,
    });
  }
}

/** A full disk, a shell's `>` or a save that is half done leaves such a file far more often than a user means to. */
function emptied(path: string): StatusError {
  return invalid(
    `${path} is empty, but it had settings when the model was loaded. Restore them. ` +
      "If the model is to do without, delete the file, or unload the model first.",
  );
}

async function readDefinition(snapshot: Snapshot): Promise<EnsembleDefinition> {
  const { config, folder, versions } = snapshot;
  validateConfig(config);
  const labels = await readLabels(config, folder.directory);
  const chatTemplate = await readChatTemplate(config, folder.directory, Math.max(...versions.keys()));
  return { config, labels, chatTemplate, key: snapshotKey(snapshot), versions: [...versions.keys()] };
}
