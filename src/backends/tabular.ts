import type { Findings } from "../config/findings.ts";
import { isDecoupled } from "../config/tensor-specs.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";

/**
 * The `defaultFile` of a backend that finds its own. A user's backend of the same name, which may have another
 * default, then sees `default_model_filename` as it does in Triton.
 */
export function leavesFileOpen({ backend, name }: ModelConfig, files: readonly string[]): string {
  return name.endsWith(`.${backend}`) && files.includes(`model.${backend}`) ? `model.${backend}` : "";
}

export function checkAnswersOnce(config: ModelConfig, findings: Findings): void {
  if (isDecoupled(config))
    findings.error("model_transaction_policy", "the model answers each request once. Remove 'decoupled'.");
}
