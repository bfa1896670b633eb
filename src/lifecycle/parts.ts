import type { VersionFiles } from "../backends/descriptor.ts";
import type { Backend } from "../contract/backend.ts";
import type { ModelParts } from "../model/parts.ts";
import type { ModelFolder } from "../repository/folder.ts";
import type { Snapshot, Store } from "../repository/store.ts";
import type { DeviceChooser } from "./devices.ts";
import type { TrafficOverrides } from "./rollout/overrides.ts";

export interface LifecycleOptions {
  readonly controlMode: "none" | "poll" | "explicit" | "on-demand";
  /** For explicit and on-demand mode. `*` stands for every model. */
  readonly startupModels: readonly string[];
  /** The limits of on-demand mode. Undefined is none. */
  readonly memoryBudgetBytes?: number | undefined;
  readonly modelIdleSecs?: number | undefined;
  readonly pollSecs: number;
  readonly namespacing: boolean;
  readonly loadConcurrency: number;
  readonly loadRetries: number;
}

export interface LifecycleParts extends ModelParts {
  readonly store: Store;
  readonly devices: DeviceChooser;
  /** Left out, they are kept in memory. */
  readonly trafficOverrides?: TrafficOverrides;
  /** Throws if there is no backend of that name. */
  backend(name: string): Promise<Backend>;
  /** See `privateCopy`. */
  copyFiles(source: VersionFiles, abort: AbortSignal): Promise<ModelFolder | undefined>;
  /** See `runAgents`. */
  runAgents(found: Snapshot, abort: AbortSignal): Promise<Snapshot>;
  /** The bytes of a worker, in place of what the operating system says. */
  readonly memoryOf?: (pid: number) => Promise<number>;
  /** Ends every worker at once. For a shutdown that has run out of time. */
  killWorkers(): void;
}
