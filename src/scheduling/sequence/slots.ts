import { Deferred } from "../../base/deferred.ts";
import { Queue, type QueueNode } from "../../base/queue.ts";
import type { InstanceKey } from "../../contract/scheduler.ts";
import type { Sequence } from "./sequence.ts";
import type { Strategy } from "./strategy.ts";

/** Which sequence is on which instance, and the backlog of those that wait for a slot. */
export class Slots {
  readonly #strategies = new Map<InstanceKey, Strategy>();
  /** Instances that take no new sequences, until they are removed. */
  readonly #draining = new Map<Strategy, Deferred>();
  readonly #assigned = new Map<Sequence, Strategy>();
  readonly #backlog = new Queue<Sequence>();
  readonly #backlogNodes = new Map<Sequence, QueueNode<Sequence>>();

  get sequences(): Sequence[] {
    return [...this.#backlog, ...this.#assigned.keys()];
  }

  /** Whether a sequence of another client than this one's waits for a slot. */
  isWantedFrom({ client }: Sequence): boolean {
    return [...this.#backlog].some((other) => other.client !== client);
  }

  get instances(): InstanceKey[] {
    return [...this.#strategies.keys()];
  }

  strategyAt(instance: InstanceKey): Strategy | undefined {
    return this.#strategies.get(instance);
  }

  /** Undefined in the backlog. */
  strategyOf(sequence: Sequence): Strategy | undefined {
    return this.#assigned.get(sequence);
  }

  addInstance(instance: InstanceKey, strategy: Strategy): void {
    this.#strategies.set(instance, strategy);
  }

  /** Assigns it no more sequences. Resolves when the last sequence has left. */
  drain(strategy: Strategy): Promise<void> {
    const emptied = this.#draining.get(strategy) ?? new Deferred();
    this.#draining.set(strategy, emptied);
    if (strategy.sequences.size === 0) emptied.resolve();
    return emptied.promise;
  }

  /** The caller then makes its sequences leave. */
  removeInstance(instance: InstanceKey, strategy: Strategy): void {
    this.#strategies.delete(instance);
    this.#draining.get(strategy)?.resolve();
    this.#draining.delete(strategy);
  }

  join(sequence: Sequence): void {
    this.#backlogNodes.set(sequence, this.#backlog.push(sequence));
  }

  /** Takes a sequence from its slot to the front of the backlog. */
  rejoin(sequence: Sequence): void {
    this.leave(sequence);
    this.#backlogNodes.set(sequence, this.#backlog.unshift(sequence));
  }

  leave(sequence: Sequence): void {
    const node = this.#backlogNodes.get(sequence);
    if (node) this.#backlog.remove(node);
    this.#backlogNodes.delete(sequence);

    const strategy = this.#assigned.get(sequence);
    if (!strategy) return;
    this.#assigned.delete(sequence);
    strategy.remove(sequence);
    if (strategy.sequences.size === 0) this.#draining.get(strategy)?.resolve();
  }

  /** Moves the front of the backlog to the emptiest instance, if any has room. */
  assignNext(): Sequence | undefined {
    const sequence = this.#backlog.first?.item;
    const strategy = sequence && this.#emptiest();
    if (!strategy) return undefined;
    this.leave(sequence);
    this.#assigned.set(sequence, strategy);
    strategy.add(sequence);
    return sequence;
  }

  #emptiest(): Strategy | undefined {
    let best: Strategy | undefined;
    for (const strategy of this.#strategies.values()) {
      if (this.#draining.has(strategy) || strategy.sequences.size >= strategy.capacity) continue;
      if (!best || strategy.sequences.size < best.sequences.size) best = strategy;
    }
    return best;
  }
}
