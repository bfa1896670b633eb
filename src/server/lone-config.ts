import { ensembleSteps } from "../config/ports.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";

export function stepsOf(config: ModelConfig): string[] {
  return ensembleSteps(config).map(({ modelName }) => modelName);
}
