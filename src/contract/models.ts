import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { Call } from "./call.ts";
import type { SequenceId } from "./inference.ts";

/** Where a request can be sent: one version of a model. */
export interface Target {
  readonly name: string;
  readonly version: number;
  readonly config: ModelConfig;
  /**
   * Checks the request against the configuration, and leases the model until the final response. A
   * refusal is thrown as a StatusError, and then the responder is never called.
   */
  submit(call: Call): void;
  /** Only where it stands for several versions: the one that `submit` will give this call to. */
  choose?(call: Call): Target;
  /** Whether a later request of this sequence belongs here. */
  hasOpenSequence(sequence: SequenceId): boolean;
}

export interface LoadOverrides {
  /** JSON, in place of config.pbtxt. */
  readonly config?: string | undefined;
  /** By path inside the model's folder. They replace the whole folder. */
  readonly files?: ReadonlyMap<string, Uint8Array> | undefined;
}

/** How a running model reaches the others. With a version of -1, the model's split chooses, or else the highest. */
export interface Models {
  /**
   * Calls `start` in a step in which the model serves: at once, or else after an on-demand load. A refusal,
   * `start`'s included, is thrown if it comes at once, and otherwise fails the call.
   */
  route(name: string, version: number, call: Call, start: (target: Target) => void): void;
  isReady(name: string, version: number): Promise<boolean>;
  load(name: string, overrides: LoadOverrides): Promise<void>;
  unload(name: string, dependents: boolean): Promise<void>;
}
