import type { StatusError } from "../base/status.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { CallContext } from "./call.ts";
import type { CallControl, InferRequest, Responder, SequenceId } from "./inference.ts";

/** Where a request can be sent: one version of a model. */
export interface Target {
  readonly name: string;
  readonly version: number;
  readonly config: ModelConfig;
  /**
   * Checks the request against the configuration, and leases the model until the final response. A
   * refusal is thrown as a StatusError, and then the responder is never called. Otherwise it may be
   * called before this returns.
   */
  submit(request: InferRequest, context: CallContext, responder: Responder): CallControl;
  /** Whether a later request of this sequence belongs here. */
  hasOpenSequence(sequence: SequenceId): boolean;
}

export interface LoadOverrides {
  /** JSON, in place of config.pbtxt. */
  readonly config?: string | undefined;
  /** By path inside the model's folder. They replace the whole folder. */
  readonly files?: ReadonlyMap<string, Uint8Array> | undefined;
}

/** How a running model reaches the others. A version of -1 is the highest that is ready. */
export interface Models {
  /** Throws a StatusError. Submit in the same synchronous step, or the target may have gone. */
  find(name: string, version: number, request: InferRequest): Target;
  /**
   * Only where models load on demand. Undefined if the request need not wait. Otherwise `start` is called in a
   * step in which `find` has the model, or else `refuse`, which also gets what `start` throws.
   */
  postpone?(
    name: string,
    version: number,
    request: InferRequest,
    start: () => CallControl,
    refuse: (refusal: StatusError) => void,
  ): CallControl | undefined;
  isReady(name: string, version: number): Promise<boolean>;
  load(name: string, overrides: LoadOverrides): Promise<void>;
  unload(name: string, dependents: boolean): Promise<void>;
}
