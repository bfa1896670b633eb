import { US_PER_SECOND } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import { messageOf, quote, type StatusError } from "../base/status.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { ChatTemplate } from "../model/chat-template.ts";
import type { Generation } from "../model/generation.ts";
import type { Labels } from "../model/labels.ts";
import { GateRefusals } from "./gate-refusals.ts";
import { Rollout } from "./rollout/rollout.ts";

/** An ensemble as it was loaded. Its generations follow from this and from what serves its steps. */
export interface EnsembleDefinition {
  readonly config: ModelConfig;
  readonly labels: Labels;
  readonly chatTemplate: ChatTemplate | undefined;
  /** Equal for definitions that say the same. */
  readonly key: string;
  readonly versions: readonly number[];
}

export interface ServingVersion {
  readonly generation: Generation;
  /** What it was made from. A load that finds the same keeps it. */
  readonly key: string;
}

export interface VersionState {
  readonly version: number | undefined;
  readonly state: "READY" | "UNAVAILABLE" | "LOADING" | "UNLOADING";
  readonly reason: string;
}

/** Not the error itself, whose stack would keep a dead worker or a retired generation. */
interface Failure {
  readonly message: string;
}

const UNLOADED = "unloaded";
const REMEMBERED_VERSIONS = 256;
const FIRST_BACK_OFF_US = US_PER_SECOND;
const LONGEST_BACK_OFF_US = 60 * US_PER_SECOND;

/** The load under way. */
interface Loading {
  readonly versions: readonly number[];
  /** The models whose `initialize` led to it, and then this one. */
  readonly chain: readonly string[];
}

/** All that is known of one model: its generations, and how its loads have gone. No transition waits. */
export class ModelEntry {
  readonly name: string;
  readonly namespace: string | undefined;
  readonly rollout: Rollout;
  readonly gate = new GateRefusals();
  readonly #log: Log;
  #serving: ReadonlyMap<number, ServingVersion> = new Map();
  #latest: Generation | undefined;
  readonly #retiring = new Map<Generation, Promise<void>>();
  /** Why versions that once served, or were meant to, do not. */
  readonly #ended = new Map<number, string>();
  #definition: EnsembleDefinition | undefined;
  #loading: Loading | undefined;
  #attemptedKey: string | undefined;
  #failure: Failure | undefined;
  #backOff: { readonly forUs: number; readonly untilUs: number } | undefined;
  #lastChange = 0;
  #isLoadedByName = false;
  #isOverridden = false;
  #isRequired = false;
  #hasSettings = false;

  constructor(name: string, namespace: string | undefined, log: Log) {
    this.name = name;
    this.namespace = namespace;
    this.rollout = new Rollout(name);
    this.#log = log;
  }

  /** By version, ascending. */
  get serving(): ReadonlyMap<number, ServingVersion> {
    return this.#serving;
  }

  /** The highest version that serves, even a shadow. Requests that name none go by `rollout`. */
  get latest(): Generation | undefined {
    return this.#latest;
  }

  /** Oldest first, each with the end of its teardown. */
  get retiring(): ReadonlyMap<Generation, Promise<void>> {
    return this.#retiring;
  }

  /** Only for an ensemble. */
  get definition(): EnsembleDefinition | undefined {
    return this.#definition;
  }

  get loading(): Loading | undefined {
    return this.#loading;
  }

  /** Why the latest load failed, if it did. */
  get failure(): Failure | undefined {
    return this.#failure;
  }

  /** In on-demand mode, until when no request has it loaded again after that failure. */
  get backOffUntilUs(): number {
    return this.#backOff?.untilUs ?? 0;
  }

  /** And not only as an ensemble's step. */
  get isLoadedByName(): boolean {
    return this.#isLoadedByName;
  }

  /** Whether it was loaded with a configuration or files that are in no repository. */
  get isOverridden(): boolean {
    return this.#isOverridden;
  }

  /** Whether strict readiness waits for it. Such a model is never evicted. */
  get isRequired(): boolean {
    return this.#isRequired;
  }

  /** Whether its latest load from the repository had settings in a file. An eviction keeps this. */
  get hasSettings(): boolean {
    return this.#hasSettings;
  }

  /** Whether it serves, or would if its steps did. */
  get isLoaded(): boolean {
    return this.serving.size > 0 || this.definition !== undefined;
  }

  /** Whether only its history is left. */
  get isDormant(): boolean {
    return !this.isLoaded && !this.loading && !this.#isRequired && this.retiring.size === 0;
  }

  /** Newest first, so that a sequence that has been started again is found where it started last. */
  generations(): Generation[] {
    return [
      ...this.retiring.keys(),
      ...Array.from(this.serving.values(), (each) => each.generation),
    ].reverse();
  }

  /** Loads and unloads are numbered as they are asked for. Whether a later one than this has taken effect. */
  isChangedAfter(change: number): boolean {
    return this.#lastChange > change;
  }

  get lastChange(): number {
    return this.#lastChange;
  }

  markChanged(change: number): void {
    this.#lastChange = Math.max(this.#lastChange, change);
  }

  markLoadedByName(): void {
    this.#isLoadedByName ||= this.isLoaded;
  }

  beginLoad(chain: readonly string[]): void {
    this.#loading = { versions: [], chain: [...chain, this.name] };
  }

  /** Notes what a load has read. False if the load before read the same: polling tries a broken model once. */
  attempt(key: string): boolean {
    const isNew = key !== this.#attemptedKey;
    this.#attemptedKey = key;
    return isNew;
  }

  /** The next poll loads it although its files are the same. */
  forgetAttempt(): void {
    this.#attemptedKey = undefined;
  }

  beginVersions(versions: readonly number[]): void {
    this.#loading &&= { ...this.#loading, versions };
  }

  endLoad(): void {
    this.#loading = undefined;
  }

  loadSucceeded(load: { isRequired: boolean; isOverridden: boolean; hasSettings: boolean }): void {
    this.clearFailures();
    this.gate.loadSucceeded();
    this.#isRequired ||= load.isRequired;
    this.#isOverridden = load.isOverridden;
    if (!load.isOverridden) this.#hasSettings = load.hasSettings;
  }

  /** `versions` is empty if its files could not be read. */
  loadFailed(failure: StatusError, versions: readonly number[] = [], isRequired = false): void {
    this.#failure = { message: failure.message };
    this.#isRequired ||= isRequired;
    if (versions.length === 0) this.#attemptedKey = undefined;
    for (const version of versions) this.#noteEnded(version, failure.message);
  }

  /** The load has succeeded without it. */
  shadowFailed(version: number, reason: string): void {
    this.#noteEnded(version, reason);
  }

  /** Each time for twice as long as before, until a load succeeds. Returns for how long. */
  backOff(nowUs: number): number {
    const forUs = Math.min(this.#backOff ? this.#backOff.forUs * 2 : FIRST_BACK_OFF_US, LONGEST_BACK_OFF_US);
    this.#backOff = { forUs, untilUs: nowUs + forUs };
    return forUs;
  }

  /** The failures of earlier loads no longer apply. */
  clearFailures(): void {
    this.#failure = this.#backOff = undefined;
    for (const version of this.#ended.keys()) this.#ended.set(version, UNLOADED);
  }

  /**
   * Swaps all its versions at once. Those that it drops drain and are torn down behind. An ensemble gives its
   * `definition`, and with no versions waits for its steps. Other models load through `RolloutControl`.
   */
  serve(next: readonly ServingVersion[], definition?: EnsembleDefinition, reason: string = UNLOADED): void {
    const previous = this.#serving;
    const sorted = next.toSorted((a, b) => a.generation.version - b.generation.version);
    this.#serving = new Map(sorted.map((each) => [each.generation.version, each]));
    this.#latest = sorted.at(-1)?.generation;
    this.#definition = definition;
    if (definition || next.length === 0)
      this.rollout.reset(new Map(sorted.map(({ generation }) => [generation.version, generation])));
    for (const [version, { generation }] of previous) {
      if (this.#serving.get(version)?.generation === generation) continue;
      this.#noteEnded(version, reason);
      this.#retiring.set(generation, this.#retire(generation));
    }
  }

  /** An ensemble stops serving until its steps can be linked again. */
  loseSteps(failure: StatusError, areStepsRequired: boolean): void {
    this.#failure = { message: failure.message };
    // A step that was unloaded on purpose takes its ensembles along. That is no fault of the server.
    this.#isRequired &&= areStepsRequired;
    this.serve([], this.#definition, failure.message);
  }

  evict(reason: string): void {
    this.#attemptedKey = undefined;
    this.#isLoadedByName = this.#isRequired = this.#isOverridden = false;
    this.clearFailures();
    this.serve([], undefined, reason);
  }

  unload(): void {
    this.gate.unloaded();
    this.#hasSettings = false;
    this.evict(UNLOADED);
  }

  /** For the index. Where generations of one version overlap, the one that matters to clients shows. */
  states(): VersionState[] {
    const states = new Map<number, VersionState>();
    const put = (version: number, state: VersionState["state"], reason = ""): unknown =>
      states.set(version, { version, state, reason });
    for (const [version, reason] of this.#ended) put(version, "UNAVAILABLE", reason);
    for (const { version } of this.retiring.keys()) put(version, "UNLOADING");
    for (const version of this.loading?.versions ?? []) put(version, "LOADING");
    if (this.rollout.lateShadow) put(this.rollout.lateShadow.version, "LOADING");
    for (const [version, { generation }] of this.serving) {
      const { fault, caveat } = generation.runner;
      put(version, fault ? "UNAVAILABLE" : "READY", fault ?? this.failure?.message ?? caveat);
    }
    const listed = [...states.keys()]
      .sort((a, b) => a - b)
      .map((version) => states.get(version) as VersionState);
    // A configuration that cannot be read fails before it has versions.
    const reason = this.failure?.message;
    if (reason === undefined || listed.some((each) => each.reason === reason || each.state === "LOADING"))
      return listed;
    return [...listed, { version: undefined, state: "UNAVAILABLE", reason }];
  }

  #noteEnded(version: number, reason: string): void {
    this.#ended.delete(version);
    this.#ended.set(version, reason);
    for (const oldest of this.#ended.keys())
      if (this.#ended.size > REMEMBERED_VERSIONS) this.#ended.delete(oldest);
  }

  async #retire(generation: Generation): Promise<void> {
    const model = `model ${quote(this.name)} version ${generation.version}`;
    try {
      await generation[Symbol.asyncDispose]();
      this.#log.verbose(`a generation of ${model} has ended`);
    } catch (error) {
      this.#log.error(`the teardown of ${model} failed: ${messageOf(error)}`);
    }
    this.#retiring.delete(generation);
  }
}
