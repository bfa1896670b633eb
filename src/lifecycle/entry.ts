import type { StatusError } from "../base/status.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { ChatTemplate } from "../model/chat-template.ts";
import type { Generation } from "../model/generation.ts";
import type { Labels } from "../model/labels.ts";

/** An ensemble as it was loaded. Its generations follow from this and from what serves its steps. */
export interface Blueprint {
  readonly config: ModelConfig;
  readonly labels: Labels;
  readonly chatTemplate: ChatTemplate | undefined;
  /** Equal for blueprints that say the same. */
  readonly key: string;
  readonly versions: readonly number[];
}

export interface Serving {
  readonly generation: Generation;
  /** What it was made from. A load that finds the same keeps it. */
  readonly key: string;
}

export interface VersionState {
  readonly version: number | undefined;
  readonly state: "READY" | "UNAVAILABLE" | "LOADING" | "UNLOADING";
  readonly reason: string;
}

export const UNLOADED = "unloaded";
const REMEMBERED_VERSIONS = 256;

/** All that is known of one model: its generations, and how its loads have gone. */
export class Entry {
  readonly name: string;
  readonly namespace: string | undefined;
  /** By version, ascending. Only `Catalog.replace` changes it. */
  serving: ReadonlyMap<number, Serving> = new Map();
  /** The highest version that serves. */
  latest: Generation | undefined;
  /** Oldest first, each with the end of its teardown. */
  readonly retiring = new Map<Generation, Promise<void>>();
  /** The versions of the load under way, and the models whose `initialize` led to it. */
  loading: { readonly versions: readonly number[]; readonly chain: readonly string[] } | undefined;
  blueprint: Blueprint | undefined;
  /** Why the latest load failed, if it did. */
  failure: StatusError | undefined;
  /** In on-demand mode, for how long after that failure no request has it loaded again. */
  backOff: { readonly forUs: number; readonly untilUs: number } | undefined;
  /** What polling last tried, so that it tries a broken model once. */
  attempted: string | undefined;
  /** Loaded by name, and not only as a step. */
  requested = false;
  /** Loaded with a configuration or files that are in no repository. */
  overridden = false;
  /** Whether strict readiness waits for it. Such a model is never evicted. */
  expected = false;
  /** Whether its latest load from the repository had settings in a file. An eviction keeps it. */
  configured = false;
  /** Of the latest load or unload that has taken effect. */
  ticket = 0;
  /** Why versions that once served, or were meant to, do not. */
  readonly #ended = new Map<number, string>();

  constructor(name: string, namespace: string | undefined) {
    this.name = name;
    this.namespace = namespace;
  }

  /** Whether it serves, or would if its steps did. */
  get isLoaded(): boolean {
    return this.serving.size > 0 || this.blueprint !== undefined;
  }

  /** Whether only its history is left. */
  get isDormant(): boolean {
    return !this.isLoaded && !this.loading && !this.expected && this.retiring.size === 0;
  }

  /** Newest first, so that a sequence that has been started again is found where it started last. */
  generations(): Generation[] {
    return [
      ...this.retiring.keys(),
      ...Array.from(this.serving.values(), (each) => each.generation),
    ].reverse();
  }

  noteEnded(version: number, reason: string): void {
    this.#ended.delete(version);
    this.#ended.set(version, reason);
    for (const oldest of this.#ended.keys())
      if (this.#ended.size > REMEMBERED_VERSIONS) this.#ended.delete(oldest);
  }

  /** The failures of earlier loads no longer apply. */
  clearFailures(): void {
    this.failure = this.backOff = undefined;
    for (const version of this.#ended.keys()) this.#ended.set(version, UNLOADED);
  }

  /** For the index. Where generations of one version overlap, the one that matters to clients shows. */
  states(): VersionState[] {
    const states = new Map<number, VersionState>();
    const put = (version: number, state: VersionState["state"], reason = ""): unknown =>
      states.set(version, { version, state, reason });
    for (const [version, reason] of this.#ended) put(version, "UNAVAILABLE", reason);
    for (const { version } of this.retiring.keys()) put(version, "UNLOADING");
    for (const version of this.loading?.versions ?? []) put(version, "LOADING");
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
}
