import type { Findings } from "../config/findings.ts";
import { isDecoupled } from "../config/tensor-specs.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";

export function checkAnswersOnce(config: ModelConfig, findings: Findings): void {
  if (isDecoupled(config))
    findings.error("model_transaction_policy", "the model answers each request once. Remove 'decoupled'.");
}
