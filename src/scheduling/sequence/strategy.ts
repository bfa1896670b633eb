import { Queue } from "../../base/queue.ts";
import type { Call } from "../../contract/call.ts";
import type { Sequence, SequenceCall } from "./sequence.ts";

export interface SequenceBatch {
  /** They stay on offer until they are withdrawn. */
  readonly entries: readonly SequenceCall[];
  /** Their calls, and any padding. */
  readonly calls: readonly Call[];
}

/** The sequences on one instance. A subclass is a strategy for batching their next calls. */
export abstract class Strategy {
  readonly sequences = new Set<Sequence>();
  readonly capacity: number;
  /** Oldest first. */
  protected readonly offered = new Queue<SequenceCall>();

  constructor(capacity: number) {
    this.capacity = capacity;
  }

  abstract hasBatch(): boolean;
  abstract takeBatch(): SequenceBatch;

  add(sequence: Sequence): void {
    this.sequences.add(sequence);
  }

  remove(sequence: Sequence): void {
    this.sequences.delete(sequence);
  }

  offer(entry: SequenceCall): void {
    entry.offer = this.offered.push(entry);
  }

  withdraw(entry: SequenceCall): void {
    if (entry.offer) this.offered.remove(entry.offer);
    entry.offer = undefined;
  }
}
