import type { ModelConfig } from "../generated/model_config_pb.ts";

/**
 * The `defaultFile` of a backend that finds its own. A user's backend of the same name, which may have another
 * default, then sees `default_model_filename` as it does in Triton.
 */
export function leavesFileOpen({ backend, name }: ModelConfig, files: readonly string[]): string {
  return name.endsWith(`.${backend}`) && files.includes(`model.${backend}`) ? `model.${backend}` : "";
}
