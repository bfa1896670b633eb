import { backendNamed } from "../backends/table.ts";
import { US_PER_SECOND } from "../base/clock.ts";
import { Semaphore } from "../base/semaphore.ts";
import { invalid, messageOf, quote, StatusError } from "../base/status.ts";
import { ignoredSettings } from "../config/ignored.ts";
import { isEnsemble } from "../config/tensor-specs.ts";
import { validateConfig } from "../config/validate.ts";
import type { LoadOverrides, Models } from "../contract/models.ts";
import { readChatTemplate } from "../model/chat-template.ts";
import { GateRefusal } from "../model/gate/trial.ts";
import { readLabels } from "../model/labels.ts";
import type { Snapshot } from "../repository/store.ts";
import type { Catalog } from "./catalog.ts";
import type { Ensembles } from "./ensembles.ts";
import type { Blueprint, Entry } from "./entry.ts";
import { snapshotKey } from "./keys.ts";
import type { LifecycleOptions, LifecycleParts } from "./parts.ts";
import { type StagedVersion, stageVersions } from "./versions.ts";

/** One model to load. */
export interface Order {
  readonly name: string;
  readonly namespace: string | undefined;
  /** Those that hold the name. More than one is an error. */
  readonly repositories: readonly string[];
  readonly overrides: LoadOverrides;
  /** A failure at start or in a poll makes a strict server unready. A demand reloads nothing that serves. */
  readonly cause: "request" | "demand" | "start" | "poll";
  /** The models whose `initialize` led to this load. */
  readonly chain: readonly string[];
}

export interface LoaderHost {
  readonly catalog: Catalog;
  readonly ensembles: Ensembles;
  /** Aborted when no further load may begin. */
  readonly closed: AbortSignal;
  /** Aborted when the loads under way must stop. None commits after that. */
  readonly abandoned: AbortSignal;
  modelsFor(entry: Entry): Models;
}

/** Loads one model. The caller holds its turn. */
export class Loader {
  readonly #host: LoaderHost;
  readonly #parts: LifecycleParts;
  readonly #retries: number;
  readonly #onDemand: boolean;
  readonly #places: Semaphore;

  constructor(host: LoaderHost, parts: LifecycleParts, options: LifecycleOptions) {
    this.#host = host;
    this.#parts = parts;
    this.#retries = options.loadRetries;
    this.#onDemand = options.controlMode === "on-demand";
    this.#places = new Semaphore(options.loadConcurrency);
  }

  /** For a load that waits for another model's turn, whose holder may be waiting for a place. */
  lendPlace(): Disposable {
    return this.#places.widen();
  }

  /** An ensemble is only read: the caller loads its steps, and then installs the blueprint. */
  async load(order: Order): Promise<Blueprint | undefined> {
    const entry = this.#host.catalog.entry(order.name, order.namespace);
    if (order.cause === "demand" && entry.latest) return undefined;
    entry.loading = { versions: [], chain: [...order.chain, order.name] };
    let versions: number[] = [];
    try {
      this.#host.closed.throwIfAborted();
      const snapshot = await this.#read(order);
      await using _folder = snapshot.folder;
      const { configFile } = snapshot;
      if (configFile?.isEmpty && entry.configured) throw emptied(configFile.path);
      versions = [...snapshot.versions.keys()];
      if (isEnsemble(snapshot.config)) return await blueprintOf(snapshot);
      // Instances that have drifted from their files are a change too, even if the files are back.
      const drifted = [...entry.serving.values()].some(({ generation }) => generation.runner.caveat);
      const key = `${snapshotKey(snapshot)} ${drifted}`;
      if (order.cause === "poll" && entry.attempted === key) return undefined;
      entry.attempted = key;
      entry.loading = { ...entry.loading, versions };
      await this.#serve(entry, snapshot, order);
      return undefined;
    } catch (error) {
      if (versions.length === 0) entry.attempted = undefined;
      throw this.#failed(entry, order, versions, error);
    } finally {
      entry.loading = undefined;
    }
  }

  /** `stepFailure` is the failure of a step's load, which is then the ensemble's too. */
  install(order: Order, blueprint: Blueprint, stepFailure: unknown): void {
    const entry = this.#host.catalog.entry(order.name, order.namespace);
    const before = entry.latest;
    entry.attempted = undefined;
    try {
      this.#host.closed.throwIfAborted();
      if (stepFailure && entry.serving.size > 0) throw stepFailure;
      this.#host.ensembles.install(entry, blueprint);
    } catch (error) {
      throw this.#failed(entry, order, blueprint.versions, stepFailure ?? error);
    }
    this.#succeeded(entry, order);
    if (entry.latest === before) return;
    const { log } = this.#parts;
    for (const { message } of ignoredSettings(blueprint.config, backendNamed(blueprint.config.backend)))
      log.warn(`model ${quote(entry.name)}: ${message}`);
    log.info(`loaded ensemble ${quote(entry.name)}`);
  }

  #read({ name, repositories, overrides }: Order): Promise<Snapshot> {
    if (repositories.length > 1 && !overrides.files) {
      throw invalid(
        `model appears in two or more repositories: ${repositories.join(", ")}. ` +
          "Rename one, or use --model-namespacing=true.",
      );
    }
    return this.#parts.store.read(repositories[0] ?? "", name, overrides, this.#host.closed);
  }

  async #serve(entry: Entry, snapshot: Snapshot, order: Order): Promise<void> {
    const { catalog, ensembles, abandoned } = this.#host;
    const { clock, log } = this.#parts;
    const startUs = clock.nowUs();
    const stage = (): Promise<StagedVersion[]> => this.#stageWithRetries(entry, snapshot);
    // A model that loads another from its `initialize` has a place already, and must not wait for a second.
    const staged = await (order.chain.length > 0 ? stage() : this.#places.run(stage));
    if (abandoned.aborted) {
      await Promise.all(staged.map((version) => version[Symbol.asyncDispose]()));
      throw abandoned.reason;
    }

    // The commit: one synchronous step, so that no request sees half of it.
    for (const version of staged) version.commit();
    entry.blueprint = undefined;
    catalog.replace(
      entry,
      staged.map(({ generation, key }) => ({ generation, key })),
    );
    this.#succeeded(entry, order);
    if (order.overrides.config === undefined) entry.configured = snapshot.configFile?.isEmpty === false;
    ensembles.relinkAll();

    const fresh = staged.filter(({ isNew }) => isNew).map(({ generation }) => generation.version);
    const seconds = ((clock.nowUs() - startUs) / US_PER_SECOND).toFixed(2);
    if (fresh.length > 0)
      log.info(`loaded model ${quote(entry.name)} version ${fresh.join(", ")} in ${seconds} s`);
  }

  async #stageWithRetries(entry: Entry, snapshot: Snapshot): Promise<StagedVersion[]> {
    const host = this.#host;
    for (let retries = 0; ; retries++) {
      host.closed.throwIfAborted();
      try {
        return await stageVersions(entry, snapshot, host.modelsFor(entry), this.#parts, host.abandoned);
      } catch (error) {
        if (retries >= this.#retries || (error as Error).cause instanceof GateRefusal) throw error;
        this.#parts.log.warn(
          `model ${quote(entry.name)} failed to load, and is tried again: ${messageOf(error)}`,
        );
      }
    }
  }

  #succeeded(entry: Entry, { overrides, cause }: Order): void {
    entry.clearFailures();
    entry.expected ||= !this.#onDemand || cause === "start";
    entry.overridden = overrides.config !== undefined;
  }

  #failed(entry: Entry, order: Order, versions: readonly number[], error: unknown): StatusError {
    const { closed } = this.#host;
    if (closed.aborted) return closed.reason;
    const reason = messageOf(error);
    const message = `failed to load ${quote(entry.name)}: ${reason}`;
    if (order.cause !== "poll" || entry.failure?.message !== reason) {
      this.#parts.log.error(
        entry.serving.size > 0 ? `${message}\nWhat was loaded before goes on serving.` : message,
      );
    }
    entry.failure = invalid(reason);
    entry.expected ||= order.cause === "start" || order.cause === "poll";
    for (const version of versions) entry.noteEnded(version, reason);
    return new StatusError("INVALID_ARG", message, { cause: error });
  }
}

/** A full disk, a shell's `>` or a save that is half done leaves such a file far more often than a user means to. */
function emptied(path: string): StatusError {
  return invalid(
    `${path} is empty, but it had settings when the model was loaded. Restore them. ` +
      "If the model is to do without, delete the file, or unload the model first.",
  );
}

async function blueprintOf(snapshot: Snapshot): Promise<Blueprint> {
  const { config, folder, versions } = snapshot;
  validateConfig(config);
  const labels = await readLabels(config, folder.directory);
  const chatTemplate = await readChatTemplate(config, folder.directory, Math.max(...versions.keys()));
  return { config, labels, chatTemplate, key: snapshotKey(snapshot), versions: [...versions.keys()] };
}
