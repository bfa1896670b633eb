// What the console's own routes answer. The page imports these types, and both change together.

export interface Activity {
  /** Monotonic. */
  readonly atMs: number;
  readonly controllable: boolean;
  /** Of the server's own process. */
  readonly memoryBytes: number;
  readonly models: readonly VersionActivity[];
}

/** Counts run from the load, so each reader takes differences at its own pace. */
export interface VersionActivity {
  readonly name: string;
  readonly version: number;
  readonly backend: string;
  /** Not the reason, which may show paths and code: the repository index has that, for administrators. */
  readonly ready: boolean;
  readonly successes: number;
  readonly failures: number;
  readonly batches: number;
  readonly batchRows: number;
  readonly queued: number;
  readonly restarts: number;
  /** Null if no request has succeeded lately. */
  readonly latencyUs: { readonly p50: number; readonly p90: number; readonly p99: number } | null;
  readonly instances: readonly InstanceActivity[];
  /** An ensemble's, in the order of its configuration. */
  readonly steps: readonly StepActivity[];
}

export interface InstanceActivity {
  readonly name: string;
  readonly device: string;
  /** Null while it is being replaced. */
  readonly pid: number | null;
  readonly memoryBytes: number | null;
}

/** Only the ensemble's own calls to the step, since someone began to watch. */
export interface StepActivity {
  readonly version: number;
  readonly calls: number;
  readonly totalUs: number;
}

export interface VersionFailure {
  readonly version: number;
  readonly code: string;
  readonly message: string;
  readonly count: number;
  readonly atMs: number;
  readonly requestId: string;
  readonly xRequestId: string;
}
