import type { StatusError } from "../base/status.ts";
import type { Call } from "../contract/call.ts";
import type { SequenceId } from "../contract/inference.ts";

/** What runs a generation's calls: its instances, or the steps of an ensemble. */
export interface Runner {
  /** Why it cannot serve at the moment, if it cannot. */
  readonly fault: string | undefined;
  /** What an operator should know of it although it serves. */
  readonly caveat?: string | undefined;
  /** Throws a StatusError to refuse the call, and then has not touched it. */
  run(call: Call): void;
  /** What decides its answer to the call beside the request, for the key of a cached response. */
  variantFor?(call: Call): string;
  /** The call has had its final response. */
  ended(call: Call): void;
  /** Resolves once the instances that a load has dropped while they were idle have finalized. */
  idleInstancesGone?(): Promise<void>;
  hasOpenSequence(id: SequenceId): boolean;
  /** With the model's own opinion. */
  isReady(): Promise<boolean>;
  /** Ends every call and sequence, by force where it must. Idle instances can still be finalized. */
  cutShort(cause: StatusError): void;
}
