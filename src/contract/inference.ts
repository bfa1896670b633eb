import type { StatusError } from "../base/status.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** An integer is a bigint and a double is a number, because models tell `1` from `1.0`. */
export type ParameterValue = boolean | bigint | number | string;
export type Parameters = ReadonlyMap<string, ParameterValue>;

export const NO_PARAMETERS: Parameters = new Map();

/** `5n` and `"5"` are different sequences. */
export type SequenceId = bigint | string;

/** The bits of `InferRequest.flags`, as Python models see them. */
export const SEQUENCE_START = 1;
export const SEQUENCE_END = 2;

export interface InferRequest {
  readonly id: string;
  readonly inputs: readonly Tensor[];
  /** The names wanted. Empty means all, until a model has admitted the request and filled it in. */
  readonly outputs: readonly string[];
  /** Without the reserved ones, which have the fields below. */
  readonly parameters: Parameters;
  /** 0 is the model's default level. */
  readonly priority: number;
  /** 0 is none. */
  readonly timeoutUs: number;
  readonly sequenceId: SequenceId | undefined;
  readonly flags: number;
}

/** To spread under the fields that matter. */
export const BLANK_REQUEST: InferRequest = {
  id: "",
  inputs: [],
  outputs: [],
  parameters: NO_PARAMETERS,
  priority: 0,
  timeoutUs: 0,
  sequenceId: undefined,
  flags: 0,
};

export interface InferResponse<Output = Tensor> {
  /** Empty if there is an error. */
  readonly outputs: readonly Output[];
  readonly parameters: Parameters;
  readonly error: StatusError | undefined;
  /**
   * Present when outputs lie in a worker's shared memory. Whoever receives the response owns the lease:
   * it passes it on, or disposes it once it has stopped reading, a socket write included.
   */
  readonly lease: Disposable | undefined;
}

export function errorResponse(error: StatusError): InferResponse<never> {
  return { outputs: [], parameters: NO_PARAMETERS, error, lease: undefined };
}

/** Drops a response that nobody will read. */
export function discard(response: InferResponse<unknown> | undefined): void {
  response?.lease?.[Symbol.dispose]();
}

export interface Responder<Output = Tensor> {
  /**
   * Called with `final` exactly once, last, even after a cancellation. Only that call may lack a
   * response. It must not throw.
   */
  respond(response: InferResponse<Output> | undefined, final: boolean): void;
}

/** The bytes of a response that waits for its reader. The constant makes empty ones add up too. */
export function sizeOf(response: InferResponse | undefined): number {
  let bytes = 128 + (response?.error?.message.length ?? 0);
  if (response) for (const { data } of response.outputs) bytes += data.length;
  return bytes;
}

/** A call as a user's code has it. Each method is harmless after the final response. */
export interface CallControl {
  cancel(): void;
  setPaused(paused: boolean): void;
}
