import { Deferred } from "../../base/deferred.ts";
import { type Place, Queue } from "../../base/queue.ts";
import type { InstanceKey } from "../../contract/scheduler.ts";
import type { Lane } from "./lane.ts";
import type { Sequence } from "./sequence.ts";

/** Which sequence is on which instance, and the backlog of those that wait for a slot. */
export class Seating {
  readonly #lanes = new Map<InstanceKey, Lane>();
  /** Lanes that take no new sequences, until they are removed. */
  readonly #draining = new Map<Lane, Deferred>();
  readonly #seats = new Map<Sequence, Lane>();
  readonly #backlog = new Queue<Sequence>();
  readonly #backlogPlaces = new Map<Sequence, Place<Sequence>>();

  get sequences(): Sequence[] {
    return [...this.#backlog, ...this.#seats.keys()];
  }

  get instances(): InstanceKey[] {
    return [...this.#lanes.keys()];
  }

  laneAt(instance: InstanceKey): Lane | undefined {
    return this.#lanes.get(instance);
  }

  /** Undefined in the backlog. */
  laneOf(sequence: Sequence): Lane | undefined {
    return this.#seats.get(sequence);
  }

  addLane(instance: InstanceKey, lane: Lane): void {
    this.#lanes.set(instance, lane);
  }

  /** Seats nobody more there. Resolves when the last sequence has left. */
  drain(lane: Lane): Promise<void> {
    const emptied = this.#draining.get(lane) ?? new Deferred();
    this.#draining.set(lane, emptied);
    if (lane.sequences.size === 0) emptied.resolve();
    return emptied.promise;
  }

  /** The caller then makes the lane's sequences leave. */
  removeLane(instance: InstanceKey, lane: Lane): void {
    this.#lanes.delete(instance);
    this.#draining.get(lane)?.resolve();
    this.#draining.delete(lane);
  }

  join(sequence: Sequence): void {
    this.#backlogPlaces.set(sequence, this.#backlog.push(sequence));
  }

  /** Takes a sequence from its slot to the front of the backlog. */
  rejoin(sequence: Sequence): void {
    this.leave(sequence);
    this.#backlogPlaces.set(sequence, this.#backlog.unshift(sequence));
  }

  leave(sequence: Sequence): void {
    const place = this.#backlogPlaces.get(sequence);
    if (place) this.#backlog.remove(place);
    this.#backlogPlaces.delete(sequence);

    const lane = this.#seats.get(sequence);
    if (!lane) return;
    this.#seats.delete(sequence);
    lane.unseat(sequence);
    if (lane.sequences.size === 0) this.#draining.get(lane)?.resolve();
  }

  /** Moves the front of the backlog to the emptiest instance, if any has room. */
  seatNext(): Sequence | undefined {
    const sequence = this.#backlog.first?.item;
    const lane = sequence && this.#emptiestLane();
    if (!lane) return undefined;
    this.leave(sequence);
    this.#seats.set(sequence, lane);
    lane.seat(sequence);
    return sequence;
  }

  #emptiestLane(): Lane | undefined {
    let best: Lane | undefined;
    for (const lane of this.#lanes.values()) {
      if (this.#draining.has(lane) || lane.sequences.size >= lane.capacity) continue;
      if (!best || lane.sequences.size < best.sequences.size) best = lane;
    }
    return best;
  }
}
