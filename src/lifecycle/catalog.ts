import type { Log } from "../base/log.ts";
import { invalid, quote, StatusError, unavailable } from "../base/status.ts";
import type { Routing } from "../contract/call.ts";
import { type InferRequest, SEQUENCE_START } from "../contract/inference.ts";
import type { Generation } from "../model/generation.ts";
import { ModelEntry } from "./entry.ts";

/** Past this many, the oldest models that are only history are forgotten. */
const REMEMBERED_DORMANT = 1024;

/** Which generation answers to which name. */
export class Catalog {
  readonly #log: Log;
  /** A name has one entry in each namespace. */
  readonly #entries = new Map<string, ModelEntry[]>();

  constructor(log: Log) {
    this.#log = log;
  }

  all(): ModelEntry[] {
    return [...this.#entries.values()].flat();
  }

  named(name: string): readonly ModelEntry[] {
    return this.#entries.get(name) ?? [];
  }

  /** Makes the entry if there is none. Change it before the next `await`, or it may be forgotten. */
  entry(name: string, namespace: string | undefined): ModelEntry {
    const known = this.named(name).find((each) => each.namespace === namespace);
    if (known) return known;
    const entry = new ModelEntry(name, namespace, this.#log);
    this.#forgetDormant();
    this.#entries.set(name, [...this.named(name), entry]);
    return entry;
  }

  /** The entry that a name stands for. One in the asker's own namespace comes first. */
  resolve(name: string, namespace: string | undefined): ModelEntry | undefined {
    const entries = this.#entries.get(name);
    if (!entries || entries.length === 1) return entries?.[0];
    const present = entries.filter((entry) => !entry.isDormant);
    const own = present.find((entry) => entry.namespace === namespace);
    if (own || present.length < 2) return own ?? present[0] ?? entries[0];
    throw invalid(
      `There are ${present.length} identifiers of model ${quote(name)} in global map, model namespace must be ` +
        "provided to resolve ambiguity. Reach it through an ensemble in its repository, or rename it.",
    );
  }

  serves(name: string): boolean {
    return this.resolve(name, undefined)?.latest !== undefined;
  }

  /** Throws unless the version serves. -1 is the one that speaks for the model. */
  serving(name: string, version: number, namespace: string | undefined): Generation {
    const entry = this.resolve(name, namespace);
    const generation = version < 0 ? entry?.rollout.main : entry?.serving.get(version)?.generation;
    if (generation) return generation;
    throw notServing(name, version, entry);
  }

  /** As `serving`, for a request: with -1 it takes a turn of the model's split. */
  choose(
    name: string,
    version: number,
    namespace: string | undefined,
    routing: Routing | undefined,
    request?: InferRequest,
  ): Generation {
    const chosen = version < 0 ? this.resolve(name, namespace)?.rollout.choose(routing, request) : undefined;
    return chosen ?? this.serving(name, version, namespace);
  }

  /** The generation on which the request's sequence began, even one that is on its way out. */
  continuing(
    name: string,
    version: number,
    namespace: string | undefined,
    request: InferRequest,
  ): Generation | undefined {
    const { sequenceId, flags } = request;
    if (sequenceId === undefined || flags & SEQUENCE_START) return undefined;
    const entry = this.resolve(name, namespace);
    const open = entry
      ?.generations()
      .filter((each) => (version < 0 || each.version === version) && each.hasOpenSequence(sequenceId));
    // One of the same id on the shadow was begun before it was the shadow, or by a client that names it.
    return open?.find((each) => each !== entry?.rollout.shadow?.generation) ?? open?.[0];
  }

  /** For a model whose folder will not come back. One that is not dormant stays. */
  forget(entry: ModelEntry): void {
    const kept = this.named(entry.name).filter((each) => each !== entry || !entry.isDormant);
    if (kept.length > 0) this.#entries.set(entry.name, kept);
    else this.#entries.delete(entry.name);
  }

  #forgetDormant(): void {
    if (this.#entries.size <= REMEMBERED_DORMANT) return;
    const dormant = [...this.#entries].filter(([, entries]) => entries.every((entry) => entry.isDormant));
    for (const [name] of dormant.slice(0, -REMEMBERED_DORMANT)) this.#entries.delete(name);
  }
}

export function unknownModel(name: string, what = "is not found"): StatusError {
  return new StatusError("NOT_FOUND", `Request for unknown model: ${quote(name)} ${what}`);
}

function notServing(name: string, version: number, entry: ModelEntry | undefined): StatusError {
  const unknown = (what: string): StatusError => unknownModel(name, what);
  if (!entry) return unknownModel(name);
  if (entry.serving.size > 0) {
    return unknown(
      `version ${version} is not found. These versions serve: ${[...entry.serving.keys()].join(", ")}.`,
    );
  }
  if (entry.loading) return unavailable(`model ${quote(name)} is not ready: it is loading. Retry later.`);
  // Not the reason itself: it may show paths and code to a client that may only infer.
  return unknown(
    `has no available versions. ${entry.failure ? "The repository index says why." : "Load it first."}`,
  );
}
