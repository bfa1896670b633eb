import type { Clock } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import type { RateLimiter } from "../limiter/limiter.ts";
import type { MeterOptions, ModelMeter } from "../metrics/model-meter.ts";
import type { Cache } from "./cache.ts";
import type { CallCycles } from "./call-cycles.ts";

/** What all the models of a server share. */
export interface ModelParts {
  readonly clock: Clock;
  readonly log: Log;
  /** Undefined when it is turned off. So is the cache. */
  readonly limiter: RateLimiter | undefined;
  readonly cache: Cache | undefined;
  readonly backendDirectory?: string | undefined;
  readonly cycles: CallCycles;
  readonly maxQueuedCalls: number;
  /** Whether an output that contradicts the configuration fails its request. */
  readonly strictOutputs: boolean;
  /** How long a model or an instance that is leaving may take to finish its work. */
  readonly drainTimeoutUs: number;
  /** How long an instance may take to start. */
  readonly loadTimeoutUs: number;
  /** Whether any API key has a name. */
  readonly keysHaveNames?: (() => boolean) | undefined;
  /** Told when a generation has been torn down. */
  readonly tornDown?: (() => void) | undefined;
  openMeter(description: MeterOptions): ModelMeter;
}

export interface ModelId {
  readonly name: string;
  readonly version: number;
  /** The repository, if models are namespaced. */
  readonly namespace: string | undefined;
}
