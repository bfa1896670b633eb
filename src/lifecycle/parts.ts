import type { Devices } from "../config/instances.ts";
import type { Backend } from "../contract/backend.ts";
import type { ModelParts } from "../model/parts.ts";
import type { Store } from "../repository/store.ts";

export interface LifecycleOptions {
  readonly controlMode: "none" | "poll" | "explicit";
  /** For explicit mode. `*` stands for every model. */
  readonly startupModels: readonly string[];
  readonly pollSecs: number;
  readonly namespacing: boolean;
  readonly loadConcurrency: number;
  readonly loadRetries: number;
}

export interface LifecycleParts extends ModelParts {
  readonly store: Store;
  readonly devices: Devices;
  /** Throws if there is no backend of that name. */
  backend(name: string): Promise<Backend>;
  /** Ends every worker at once. For a shutdown that has run out of time. */
  killWorkers(): void;
}
