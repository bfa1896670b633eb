import type { ModelConfig } from "../generated/model_config_pb.ts";
import { dynamicBatchingProblems } from "./checks/batching.ts";
import { ensembleProblems } from "./checks/ensemble.ts";
import { metricProblems } from "./checks/metrics.ts";
import { sequenceProblems } from "./checks/sequences.ts";
import { tensorProblems } from "./checks/tensors.ts";
import { warmupProblems } from "./checks/warmup.ts";
import { gateProblems } from "./gate.ts";
import { ownParameterProblems } from "./own-parameters.ts";
import { paddingProblems } from "./padding.ts";
import { type Problem, type Problems, refuseAny } from "./problems.ts";
import { rolloutProblems } from "./rollout.ts";
import { isDecoupled } from "./tensor-specs.ts";

export type { Problem };

/** What is wrong with a configuration that has its defaults and has been completed by its backend. */
export function configProblems(config: ModelConfig): Problem[] {
  return [
    ...generalProblems(config),
    ...tensorProblems(config),
    ...schedulingProblems(config),
    ...ownParameterProblems(config),
    ...paddingProblems(config),
    ...gateProblems(config),
    ...rolloutProblems(config),
    ...warmupProblems(config),
    ...metricProblems(config),
  ];
}

/** Throws an InvalidConfigError with every problem. */
export function validateConfig(config: ModelConfig): void {
  refuseAny(config.name, configProblems(config));
}

function* generalProblems(config: ModelConfig): Problems {
  if (config.name === "") yield { path: "name", message: "the configuration must specify 'name'" };
  if (config.maxBatchSize < 0) {
    yield { path: "max_batch_size", message: "must be non-negative. Use 0 for a model that does not batch." };
  }
  if (!config.responseCache?.enable) return;
  const path = "response_cache.enable";
  const remedy = "cannot use the response cache. Remove 'response_cache'.";
  if (isDecoupled(config)) yield { path, message: `a decoupled model ${remedy}` };
  if (config.schedulingChoice.case === "sequenceBatching") {
    yield { path, message: `a model with sequence batching ${remedy}` };
  }
}

function* schedulingProblems(config: ModelConfig): Problems {
  const { schedulingChoice: scheduling, maxBatchSize } = config;
  if (scheduling.case === "dynamicBatching") yield* dynamicBatchingProblems(scheduling.value, maxBatchSize);
  if (scheduling.case === "sequenceBatching") yield* sequenceProblems(scheduling.value, maxBatchSize);
  if (scheduling.case === "ensembleScheduling") yield* ensembleProblems(config, scheduling.value);
}
