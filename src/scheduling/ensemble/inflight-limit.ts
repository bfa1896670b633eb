import { Queue, type QueueNode } from "../../base/queue.ts";

/** Far more than a paused model can have under way; reached only if it cannot be paused. */
export const MAX_WAITING_CALLS = 65_536;

export interface Waiter {
  /** It is now in flight, and must `leave`. */
  admitted(): void;
}

/** `max_inflight_requests` for one step, across all the requests to an ensemble. */
export class InflightLimit {
  readonly #limit: number;
  readonly #waiting = new Queue<Waiter>();
  #inFlight = 0;
  #admitting = false;

  constructor(limit: number) {
    this.#limit = limit;
  }

  get isOverrun(): boolean {
    return this.#waiting.size >= MAX_WAITING_CALLS;
  }

  tryEnter(): boolean {
    if (this.#inFlight >= this.#limit || this.#waiting.size > 0) return false;
    this.#inFlight += 1;
    return true;
  }

  /** For a call that left while it was paused. It is running already, so it may pass the limit. */
  reenter(): void {
    this.#inFlight += 1;
  }

  wait(waiter: Waiter): QueueNode<Waiter> {
    return this.#waiting.push(waiter);
  }

  withdraw(node: QueueNode<Waiter>): void {
    this.#waiting.remove(node);
  }

  leave(): void {
    this.#inFlight -= 1;
    if (this.#admitting) return; // Calls that end at once would otherwise recurse through the whole queue.
    this.#admitting = true;
    while (this.#inFlight < this.#limit && this.#waiting.size > 0) {
      this.#inFlight += 1;
      this.#waiting.shift()?.admitted();
    }
    this.#admitting = false;
  }
}
