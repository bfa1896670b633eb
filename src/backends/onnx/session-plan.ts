import { invalid, quote } from "../../base/status.ts";
import { booleanParameter, integerParameter, stringParameter } from "../../config/parameters.ts";
import type { InstanceSpec } from "../../contract/backend.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { Entries, Provider, SessionPlan } from "./plan.ts";
import { providersOf } from "./providers.ts";
import type { BackendSettings } from "./settings.ts";

/** From Triton's `optimization.graph.level` to ONNX Runtime's: basic, extended, none. */
const OPTIMIZATION_LEVELS = new Map([
  [-1, 1],
  [1, 2],
  [2, 0],
]);
const ALL_OPTIMIZATIONS = 99;
/** A slip of the finger must not use up the machine's threads. */
const MAX_THREADS = 1024;

export function sessionPlan(
  config: ModelConfig,
  spec: InstanceSpec,
  settings: BackendSettings,
  cores: number,
): Omit<SessionPlan, "library" | "file" | "logId" | "edits" | "hasNarrowCopy"> {
  const share = Math.max(1, Math.floor(cores / spec.siblings));
  const written = (key: "intra_op_thread_count" | "inter_op_thread_count"): number => {
    const own = settings.globalThreadPool ? undefined : integerParameter(config, key);
    const count = own || settings[key];
    if (count > MAX_THREADS) throw invalid(`${quote(key)} is ${count}, and the limit is ${MAX_THREADS}`);
    return Math.max(count, 0);
  };
  const parallel = isParallel(config);
  const operatorLibraries = config.modelOperations?.opLibraryFilename ?? [];
  const intraOp = written("intra_op_thread_count");
  const providers = providersOf(config, spec);
  // ONNX Runtime sets this once in a process, for the thread that loads, whatever else that thread runs.
  const flushesDenormals = stringParameter(config, "session.set_denormal_as_zero") === "1";
  const isIsolated = operatorLibraries.length > 0 || flushesDenormals;
  const servesSiblings = intraOp <= 1 && !parallel && !isIsolated && !providers.some(isForOneInstance);
  // Each run brings a thread, but for one that borrows a thread of the pool. All at once, they fill the cores.
  const width = Math.min(cores, Math.max(2, cores - spec.siblings + 2));
  return {
    optimizationLevel: OPTIMIZATION_LEVELS.get(config.optimization?.graph?.level ?? 0) ?? ALL_OPTIMIZATIONS,
    parallel,
    intraOpThreads: intraOp || (servesSiblings && spec.kind !== "GPU" ? width : share),
    interOpThreads: written("inter_op_thread_count") || share,
    servesSiblings,
    isIsolated,
    memoryArena: booleanParameter(config, "enable_mem_arena") ?? true,
    memoryPattern: booleanParameter(config, "enable_mem_pattern") ?? true,
    // Threads that went on spinning after a run would take the cores from the server and other models.
    sessionEntries: { "session.force_spinning_stop": "1", ...parametersUnder(config, "session.") },
    runEntries: parametersUnder(config, "memory."),
    operatorLibraries,
    providers,
  };
}

/** TensorRT takes one run of a session at a time, and a memory limit is meant for each instance. */
function isForOneInstance({ name, options }: Provider): boolean {
  return name === "TensorRT" || "gpu_mem_limit" in options;
}

function isParallel(config: ModelConfig): boolean {
  const mode = integerParameter(config, "execution_mode") ?? 0;
  if (mode === 0 || mode === 1) return mode === 1;
  throw invalid(
    `parameter 'execution_mode' of model ${quote(config.name)} is ${mode}, but must be 0 (sequential) or 1 (parallel)`,
  );
}

function parametersUnder(config: ModelConfig, prefix: string): Entries {
  const keys = Object.keys(config.parameters).filter((key) => key.startsWith(prefix));
  return Object.fromEntries(keys.map((key) => [key, stringParameter(config, key) ?? ""]));
}
