import { createBackends } from "../backends/table.ts";
import { type Clock, US_PER_SECOND } from "../base/clock.ts";
import { loadLibc } from "../base/libc.ts";
import type { Log } from "../base/log.ts";
import { DeviceChooser } from "../lifecycle/devices.ts";
import { Lifecycle } from "../lifecycle/lifecycle.ts";
import type { LifecycleParts } from "../lifecycle/parts.ts";
import { TrafficOverrides } from "../lifecycle/rollout/overrides.ts";
import { RateLimiter } from "../limiter/limiter.ts";
import type { Registry } from "../metrics/registry.ts";
import type { Cache } from "../model/cache.ts";
import { CallCycles } from "../model/call-cycles.ts";
import { runAgents } from "../repository/agents/run.ts";
import { privateCopy } from "../repository/private-copy.ts";
import type { Reaper } from "../worker/reaper.ts";
import type { WorkerParts } from "../worker/worker.ts";
import type { ServerOptions } from "./options.ts";
import { openStore } from "./store.ts";

export interface ServerParts {
  readonly clock: Clock;
  readonly log: Log;
  readonly registry: Registry;
  readonly reaper: Reaper;
  readonly cache: Cache | undefined;
  /** Their ids. */
  readonly gpus: readonly number[];
  readonly keysHaveNames?: () => boolean;
  readonly tornDown?: () => void;
}

const LEAST_FINALIZE_TIMEOUT_SECS = 30;

/** Wires repositories, backends and the lifecycle. It holds nothing until it is started. */
export async function createLifecycle(options: ServerOptions, server: ServerParts): Promise<Lifecycle> {
  const { clock, registry, reaper, gpus } = server;
  const { autoComplete, backendDirectory, backendConfig, rateLimit } = options;
  const trafficOverrides = await TrafficOverrides.open(options.trafficOverridesFile);
  const { store, log } = await openStore(options, reaper, server.log);
  const workers = workerParts(options, { ...server, log });
  const { installRequirements } = options;
  const backendParts = {
    workers,
    autoComplete,
    backendDirectory,
    backendConfig,
    installRequirements,
    installEnvironments: options.installEnvironments || installRequirements,
    hasGpu: gpus.length > 0,
  };
  const scratchFolder = () => reaper.scratchFolder();
  const copyOptions = { copyByDefault: options.copyModelFiles, backendDirectory, log, scratchFolder };
  const { agentDirectory, configName, controlMode } = options;
  const agentOptions = {
    agentDirectory,
    backendDirectory,
    configName,
    tracksChanges: controlMode !== "none",
    workers,
  };
  const parts: LifecycleParts = {
    clock,
    log,
    store,
    trafficOverrides,
    backendDirectory,
    devices: new DeviceChooser({ gpus, gpuFallback: options.gpuFallback }, log),
    limiter: rateLimit.enabled ? new RateLimiter(rateLimit.supplies) : undefined,
    cache: server.cache,
    keysHaveNames: server.keysHaveNames,
    tornDown: server.tornDown,
    cycles: new CallCycles(clock),
    maxQueuedCalls: options.maxQueuedRequests,
    strictOutputs: options.strictOutputs,
    drainTimeoutUs: options.drainTimeoutSecs * US_PER_SECOND,
    loadTimeoutUs: options.loadTimeoutSecs * US_PER_SECOND,
    openMeter: registry.openModel.bind(registry),
    backend: createBackends(backendParts),
    copyFiles: (source, abort) => privateCopy(source, copyOptions, abort),
    runAgents: (found, abort) => runAgents(found, agentOptions, abort),
    killWorkers: (): void => void reaper[Symbol.asyncDispose](),
  };
  return new Lifecycle(parts, options);
}

function workerParts(
  { exitTimeoutSecs }: ServerOptions,
  { clock, log, registry, reaper }: ServerParts,
): WorkerParts {
  return {
    clock,
    log,
    reaper,
    finalizeTimeoutUs: Math.max(exitTimeoutSecs, LEAST_FINALIZE_TIMEOUT_SECS) * US_PER_SECOND,
    libc: loadLibc,
    openMetrics: () => registry.openOwner(),
  };
}
