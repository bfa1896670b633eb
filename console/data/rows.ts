import type {
  Activity,
  Index,
  IndexedModel,
  IndexedVersion,
  ModelId,
  VersionActivity,
  WorkerDeath,
} from "../api/documents.ts";
import { listed } from "../ui/format.ts";
import { keyOf } from "./history.ts";

export const STATES = [
  "Ready",
  "Loading",
  "Waiting",
  "Unloading",
  "Stopping",
  "Failed",
  "Not loaded",
  "Unknown",
] as const;

export type State = (typeof STATES)[number];

/** One version of a model, or a model that has none. */
export interface Row extends ModelId {
  readonly version: number | undefined;
  /** What tells it from other models of its name, or "" if there are none. */
  readonly place: string;
  readonly state: State;
  readonly reason: string;
  /** Only while it serves. */
  readonly activity?: VersionActivity | undefined;
  /** These two only for an admin key. */
  readonly indexed?: IndexedModel;
  readonly death?: WorkerDeath | undefined;
}

const NAMED = { READY: "Ready", LOADING: "Loading", UNLOADING: "Unloading", UNAVAILABLE: "Failed" } as const;
const NEVER_LOADED: IndexedVersion = {
  version: null,
  state: "UNAVAILABLE",
  reason: "unloaded",
  generation: "",
  death: null,
};
/** How an ensemble's reason ends if a step was taken from it, at any depth. */
const STEP_UNLOADED = "has no available versions. Load it first.";
const NATURAL = new Intl.Collator("en", { numeric: true });

/** Without an admin key there is no index, and only what serves is known. */
export function rowsOf(index: Index | undefined, activity: Activity | undefined): Row[] {
  const rows = new Map<string, Row>();
  for (const model of index?.models ?? []) {
    for (const version of model.versions.length > 0 ? model.versions : [NEVER_LOADED]) {
      const row = indexedRow(model, version);
      // The two answers come at different times. If only the index has it serve, it has just come or gone.
      const between = activity && index && (index.atMs > activity.atMs ? "Loading" : "Unloading");
      rows.set(keyOf(row), version.generation && between ? { ...row, state: between } : row);
    }
  }
  for (const serving of activity?.models ?? []) {
    const { name, namespace, version, generation } = serving;
    const row = rows.get(keyOf(serving));
    const isCurrent = row?.indexed?.versions.some((each) => each.generation === generation);
    const unloaded = keyOf({ name, namespace, version: undefined });
    if (rows.get(unloaded)?.state === "Not loaded") rows.delete(unloaded);
    rows.set(keyOf(serving), {
      ...(row ?? { name, namespace, version, place: `namespace ${namespace}` }),
      state: serving.ready ? "Ready" : "Failed",
      reason: (isCurrent && row?.reason) || "",
      activity: serving,
    });
  }

  const namespaces = new Map<string, Set<string>>();
  for (const { name, namespace } of rows.values())
    namespaces.set(name, (namespaces.get(name) ?? new Set<string>()).add(namespace));
  return Array.from(rows.values(), (row) =>
    namespaces.get(row.name)?.size === 1 ? { ...row, place: "" } : row,
  ).sort(
    (a, b) =>
      NATURAL.compare(a.name, b.name) ||
      NATURAL.compare(a.place, b.place) ||
      (b.version ?? -1) - (a.version ?? -1),
  );
}

function indexedRow(indexed: IndexedModel, { version, state, reason, death }: IndexedVersion): Row {
  const { name, namespace, repository } = indexed;
  return {
    name,
    namespace,
    version: version ?? undefined,
    place: repository,
    // In on-demand mode the reason goes on to say why it was evicted.
    state: /^unloaded( |$)/.test(reason) ? "Not loaded" : NAMED[state],
    reason: reason === "unloaded" ? "" : reason,
    ...(state === "UNAVAILABLE" && reason.endsWith(STEP_UNLOADED) && withoutSteps(indexed)),
    indexed,
    death: death ?? undefined,
  };
}

/** The server keeps the reason from when the ensemble stopped, so what holds now is told from its steps. */
function withoutSteps({ missingSteps }: IndexedModel): Pick<Row, "state" | "reason"> {
  const failed = missingSteps.filter(({ hasFailed }) => hasFailed);
  const names = (failed.length > 0 ? failed : missingSteps).map(({ name, version }) =>
    version === null ? name : `${name} v${version}`,
  );
  if (names.length === 0)
    return { state: "Failed", reason: "Its steps serve again, but no longer fit it. Load it to see why." };
  const steps = `its ${names.length > 1 ? "steps" : "step"} ${listed(names)}`;
  return failed.length > 0
    ? { state: "Failed", reason: `It needs ${steps}, which failed to load.` }
    : {
        state: "Waiting",
        reason: `It waits for ${steps} to be loaded, and will then serve again by itself.`,
      };
}

export function isSameModel(a: ModelId, b: ModelId): boolean {
  return a.name === b.name && a.namespace === b.namespace;
}

/** Whether it still serves from an earlier load, because the latest failed. */
export function outlivesFailedLoad({ state, reason, indexed }: Row): boolean {
  return state === "Ready" && reason !== "" && reason === indexed?.failure;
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
