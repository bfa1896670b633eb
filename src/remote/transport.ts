import type { Outgoing } from "../api/calls.ts";
import type { Parameters } from "../contract/inference.ts";
import type { Protocol } from "./address.ts";
import type { VersionedResponse } from "./messages.ts";

export interface RemoteCall extends Outgoing {
  /** Such as `classification`, by output. */
  readonly outputParameters?: ReadonlyMap<string, Parameters>;
}

/** One protocol to one server. What the network does wrong is thrown as `Unreachable`. */
export interface Transport {
  readonly protocol: Protocol;
  /** Throws unless the server speaks it. */
  probe(abort: AbortSignal): Promise<void>;
  /** An error that the server gives is a response. An abort cancels the call, and throws its reason. */
  infer(call: RemoteCall, respond: (response: VersionedResponse) => void, abort: AbortSignal): Promise<void>;
  close(): Promise<void>;
}

/** For all the responses to one request. */
export const MAX_ANSWER_BYTES = 2 ** 30;
