import type { IndexEntry, VersionActivity } from "../api/documents.ts";
import { keyOf } from "./history.ts";

export type State = "Ready" | "Loading" | "Unloading" | "Failed" | "Not loaded";

/** One version of a model, or a model that has none. */
export interface Row {
  readonly name: string;
  readonly version: number | undefined;
  readonly state: State;
  readonly reason: string;
  /** Only while it serves. */
  readonly activity: VersionActivity | undefined;
}

const STATES = { READY: "Ready", LOADING: "Loading", UNLOADING: "Unloading", UNAVAILABLE: "Failed" } as const;

/** Without an admin key there is no index, and only what serves is known. */
export function rowsOf(index: readonly IndexEntry[], serving: readonly VersionActivity[]): Row[] {
  const unlisted = new Map(serving.map((activity) => [keyOf(activity), activity]));
  const listed = index.map(({ name, version: text, state, reason = "" }): Row => {
    const version = text === undefined ? undefined : Number(text);
    const key = keyOf({ name, version: version ?? -1 });
    const activity = unlisted.get(key);
    unlisted.delete(key);
    if (!state || reason === "unloaded") return { name, version, state: "Not loaded", reason: "", activity };
    // Evicted, in on-demand mode.
    if (reason.startsWith("unloaded ")) return { name, version, state: "Not loaded", reason, activity };
    return { name, version, state: STATES[state], reason, activity };
  });
  const others = Array.from(unlisted.values(), (activity): Row => {
    const { name, version, ready } = activity;
    return { name, version, state: ready ? "Ready" : "Failed", reason: "", activity };
  });
  return [...listed, ...others].sort(
    (a, b) => a.name.localeCompare(b.name) || (b.version ?? -1) - (a.version ?? -1),
  );
}

export function sum<T>(items: readonly T[], measure: (item: T) => number | null | undefined): number {
  return items.reduce((total, item) => total + (measure(item) ?? 0), 0);
}

export function liveInstances(activity: VersionActivity | undefined): number {
  return sum(activity?.instances ?? [], ({ pid }) => Number(pid !== null));
}

/** Null where the system does not tell, and for an ensemble. */
export function memoryOf(activity: VersionActivity | undefined): number | null {
  return sum(activity?.instances ?? [], ({ memoryBytes }) => memoryBytes) || null;
}
