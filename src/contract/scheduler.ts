import type { Clock } from "../base/clock.ts";
import type { StatusError } from "../base/status.ts";
import type { Call } from "./call.ts";
import type { SequenceId } from "./inference.ts";

/** Identifies one run of an instance. The replacement of a dead worker is a new one. */
export type InstanceKey = object;

export interface SchedulerHost {
  readonly modelName: string;
  readonly clock: Clock;
  /** Bounds the waiting calls where the model's configuration sets no bound. */
  readonly maxQueuedCalls: number;
  /**
   * Says that a batch has become due for a reason that the host cannot know of, such as a timer.
   * The host calls `hasBatch` and `takeBatch` before this returns.
   */
  wake(): void;
  /** Keeps the model from being torn down. An open sequence holds one. */
  lease(): Disposable;
}

/**
 * Holds waiting calls and decides what runs next; it runs nothing itself. The host asks each idle
 * instance for a batch after every method here that may have made one due.
 *
 * While a call waits, the scheduler is its holder, and ends it if it is cancelled or expires. Ending a
 * call runs other people's code, which may enter the scheduler again: put the state in order first.
 */
export interface Scheduler extends Disposable {
  /** True if batches are single calls in order of arrival, so that nothing can overtake one sent ahead. */
  readonly sendsAhead: boolean;
  /** True if it keeps no account of what is running, so that a batch may be taken before `executed`. */
  readonly stateless?: boolean;
  /** Calls waiting. Paused ones count only if they wait in a sequence. */
  readonly size: number;
  /** Throws a StatusError to refuse the call, and then has not touched it. */
  enqueue(call: Call): void;
  /** Whether a batch is due. If one will be due later, the scheduler wakes the host then. */
  hasBatch(instance: InstanceKey): boolean;
  /** Only right after `hasBatch` said so. Never empty. */
  takeBatch(instance: InstanceKey): readonly Call[];
  /** `execute` has returned. The calls may end before or after this. */
  executed(instance: InstanceKey, batch: readonly Call[]): void;
  /** The worker died before it started on this batch. Comes before `removeInstance`, newest batch first. */
  putBack(batch: readonly Call[]): void;
  /** The model asks to run the call again. Comes before `executed`. Throws a StatusError if it may not. */
  reschedule(call: Call): void;
  addInstance(instance: InstanceKey): void;
  /** Gives the instance no new sequences. Resolves when it has none, or has been removed. */
  drainInstance(instance: InstanceKey): Promise<void>;
  hasSequencesOn?(instance: InstanceKey): boolean;
  /** Sequences that are still on the instance end with the error. */
  removeInstance(instance: InstanceKey, error: StatusError): void;
  /** Whether the sequence has started here and has not been sent its last request. */
  isOpen(sequence: SequenceId): boolean;
  /** The same for a sequence of a shadow's copies, which `isOpen` denies. */
  isOpenForShadow?(sequence: SequenceId): boolean;
  /** Ends one of those, or all, and frees their slots. */
  endShadowSequences?(sequence?: SequenceId): void;
  /** The one instance that can run a waiting call, if it is bound to one. */
  instanceFor?(call: Call): InstanceKey | undefined;
  /** Ends every waiting call and open sequence. The scheduler stays usable. */
  failAll(error: StatusError): void;
}
