import { clone } from "@bufbuild/protobuf";
import { type ModelConfig, ModelConfigSchema } from "../generated/model_config_pb.ts";

/** Protobuf cannot tell a `max_batch_size: 0` that the user wrote from none at all, so a mark goes with it. */
const WRITTEN = Symbol("max_batch_size is written");

/** For a reader that has met the field. */
export function noteMaxBatchSize(config: ModelConfig): void {
  if (config.maxBatchSize === 0) Object.defineProperty(config, WRITTEN, { value: true });
}

export function forbidsBatching(config: ModelConfig): boolean {
  return config.maxBatchSize === 0 && WRITTEN in config;
}

/** Protobuf's own `clone`, or a spread, would lose the mark. */
export function cloneConfig(config: ModelConfig): ModelConfig {
  const copy = clone(ModelConfigSchema, config);
  if (forbidsBatching(config)) noteMaxBatchSize(copy);
  return copy;
}
