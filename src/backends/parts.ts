import type { WorkerParts } from "../worker/worker.ts";

/** What every backend is given. */
export interface BackendParts {
  readonly workers: WorkerParts;
  /** Whether a model's files may fill in its configuration. */
  readonly autoComplete: boolean;
  /** Whether a requirements.txt beside a Python model gives it an environment of its own. */
  readonly installRequirements: boolean;
  /** Whether a pinned environment that a model needs may be made. */
  readonly installEnvironments: boolean;
  readonly hasGpu: boolean;
  readonly backendDirectory: string | undefined;
  /** By backend name; `""` holds the settings for all backends. */
  readonly backendConfig: ReadonlyMap<string, ReadonlyMap<string, string>>;
}
