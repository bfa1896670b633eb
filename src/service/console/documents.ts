// What the console's own routes answer. The page imports these types, and both change together.

/** A server that is `leaving` is no longer ready, but still takes requests. One that is `stopping` does not. */
export type Phase = "starting" | "serving" | "leaving" | "stopping";

/** Any key may read it, so it holds no paths, reasons or causes. Those are in the `Index`. */
export interface Activity {
  /** Monotonic. */
  readonly atMs: number;
  readonly phase: Phase;
  readonly controllable: boolean;
  readonly loadsOnDemand: boolean;
  /** Whether the key is kept to a list of models. */
  readonly hasList: boolean;
  /** Of the server's own process. */
  readonly memoryBytes: number;
  readonly models: readonly VersionActivity[];
}

export interface ModelId {
  readonly name: string;
  /** A digest of its repository's path, or "" without `--model-namespacing`. */
  readonly namespace: string;
}

/** Counts run from the first load and through reloads, so each reader takes differences at its own pace. */
export interface VersionActivity extends ModelId {
  readonly version: number;
  /** Differs after a reload that has replaced it. */
  readonly generation: string;
  readonly backend: string;
  readonly ready: boolean;
  /** Whether it speaks for its model: it has the largest share, or is the highest that is no shadow. */
  readonly isMain: boolean;
  /** With a model of another namespace. No request can then name it. */
  readonly sharesName: boolean;
  readonly successes: number;
  /** Without the cancellations. */
  readonly failures: number;
  /** Those of the failures whose messages are still kept. */
  readonly listedFailures: number;
  readonly cancellations: number;
  readonly batches: number;
  readonly batchRows: number;
  readonly queued: number;
  readonly restarts: number;
  /** Null if no request has succeeded lately. */
  readonly latencyUs: { readonly p50: number; readonly p90: number; readonly p99: number } | null;
  readonly instances: readonly InstanceActivity[];
  /** An ensemble's, in the order of its configuration. */
  readonly steps: readonly StepActivity[];
  /** Only for a language model whose workers report them. */
  readonly tokens: TokenActivity | null;
}

export interface InstanceActivity {
  readonly name: string;
  readonly device: string;
  /** Null while it is being replaced. */
  readonly pid: number | null;
  readonly memoryBytes: number | null;
}

/** Only the successful calls of this generation of the ensemble. */
export interface StepActivity extends ModelId {
  /** Null if it may go to several. */
  readonly version: number | null;
  readonly calls: number;
  readonly totalUs: number;
}

export interface TokenActivity {
  readonly kvUsed: number;
  readonly kvCapacity: number;
  readonly generated: number;
  /** How many answers have begun, and how long they waited in all. */
  readonly firstTokens: number;
  readonly firstTokensUs: number;
}

/** For administrators. Unlike the protocol's index, it keeps namespaces apart. */
export interface Index {
  /** On the clock of `Activity`. */
  readonly atMs: number;
  readonly models: readonly IndexedModel[];
}

export interface IndexedModel extends ModelId {
  /** The path that `namespace` stands for. */
  readonly repository: string;
  /** Why its latest load failed, or "". */
  readonly failure: string;
  /** Differs after each load or unload that took effect. */
  readonly change: number;
  /** The version that its configuration makes the shadow. */
  readonly shadow: number | null;
  /** An ensemble's steps that do not serve now. Its `failure` names only the one that went first. */
  readonly missingSteps: readonly MissingStep[];
  /** None if it was never loaded. */
  readonly versions: readonly IndexedVersion[];
}

export interface MissingStep {
  readonly name: string;
  /** The one that the ensemble is pinned to, if any. */
  readonly version: number | null;
  /** If not, it was unloaded, is loading, or waits for steps of its own. */
  readonly hasFailed: boolean;
}

export interface IndexedVersion {
  /** Null for a load that failed before it had versions. */
  readonly version: number | null;
  readonly state: "READY" | "UNAVAILABLE" | "LOADING" | "UNLOADING";
  readonly reason: string;
  /** "" unless it serves. */
  readonly generation: string;
  readonly death: WorkerDeath | null;
}

export interface WorkerDeath {
  readonly instance: string;
  readonly atMs: number;
  readonly cause: string;
}

/** The ensembles that need a model, directly or through others. */
export interface Dependents {
  readonly names: readonly string[];
  /** How many more there are, which the key may not see. */
  readonly hidden: number;
}

export interface VersionFailure {
  readonly namespace: string;
  readonly version: number;
  readonly code: string;
  readonly message: string;
  readonly count: number;
  readonly atMs: number;
  readonly requestId: string;
  readonly xRequestId: string;
}
