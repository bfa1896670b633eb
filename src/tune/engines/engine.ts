import type { VersionFiles } from "../../backends/descriptor.ts";
import type { ToolParts } from "../../backends/tool.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { Tensor } from "../../tensor/tensor.ts";

/** What the engines make their variants from. Give all of them the same object: they share work by it. */
export interface EngineInput {
  /** Only read. Its configuration is the one that a server shows: completed, with its instance groups. */
  readonly model: VersionFiles;
  /** The inputs of requests, as a client sends them. Check a variant's accuracy on other requests. */
  readonly calibration: readonly (readonly Tensor[])[];
  /** A folder that exists. The variants' files stay in it until its owner removes it. */
  readonly scratch: string;
  /** Whether a pinned Python environment may be installed. One that is there is used either way. */
  readonly mayInstall: boolean;
  /** The log gets the progress of an installation. */
  readonly tools: ToolParts;
}

/** Another way to serve a model, with the same tensor names, types and shapes. Its answers differ a little. */
export interface Variant {
  /** That of its engine. */
  readonly name: string;
  /** For the version's folder, which has no file of these names. Other versions do not get them. */
  readonly files: readonly { readonly name: string; readonly path: string }[];
  /** What to tell a user who is about to serve it. */
  readonly notes: readonly string[];
  /** A changed copy, from any configuration of the original model. Set its threads afterwards. */
  configure(config: ModelConfig): ModelConfig;
}

/** An engine at one precision. */
export interface Engine {
  /** Such as "onnxruntime-int8". */
  readonly name: string;
  /** Rejects with a StatusError that says why it cannot, or with the abort's reason. */
  make(input: EngineInput, abort: AbortSignal): Promise<Omit<Variant, "name">>;
}
