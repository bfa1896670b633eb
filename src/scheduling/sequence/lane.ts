import { Queue } from "../../base/queue.ts";
import type { Call } from "../../contract/call.ts";
import type { Sequence, Turn } from "./sequence.ts";

export interface LaneBatch {
  /** They stay on offer until they are withdrawn. */
  readonly turns: readonly Turn[];
  /** Their calls, and any padding. */
  readonly calls: readonly Call[];
}

/** The sequences on one instance. A subclass is a strategy for batching their next turns. */
export abstract class Lane {
  readonly sequences = new Set<Sequence>();
  readonly capacity: number;
  /** Oldest first. */
  protected readonly offered = new Queue<Turn>();

  constructor(capacity: number) {
    this.capacity = capacity;
  }

  abstract hasBatch(): boolean;
  abstract takeBatch(): LaneBatch;

  seat(sequence: Sequence): void {
    this.sequences.add(sequence);
  }

  unseat(sequence: Sequence): void {
    this.sequences.delete(sequence);
  }

  offer(turn: Turn): void {
    turn.offer = this.offered.push(turn);
  }

  withdraw(turn: Turn): void {
    if (turn.offer) this.offered.remove(turn.offer);
    turn.offer = undefined;
  }
}
