import type { TensorSpec } from "../config/tensor-specs.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { ChatTemplate } from "./chat-template.ts";
import type { Labels } from "./labels.ts";

/** All that a protocol may know of one version of a model. It never changes, and keeps nothing loaded. */
export interface ModelDescription {
  readonly name: string;
  readonly version: number;
  readonly config: ModelConfig;
  readonly decoupled: boolean;
  readonly inputs: ReadonlyMap<string, TensorSpec>;
  readonly outputs: ReadonlyMap<string, TensorSpec>;
  readonly labels: Labels;
  readonly chatTemplate: ChatTemplate | undefined;
  /** The names of its LoRA adapters. */
  readonly loras?: readonly string[] | undefined;
}
