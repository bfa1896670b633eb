import { type Clock, US_PER_SECOND } from "../../../base/clock.ts";

/** Twenty updates a second read as a smooth stream. */
const MAX_HOLD_US = US_PER_SECOND / 20;

/**
 * Lets the tokens of quick steps leave together. Waking the server takes a core from a step whose other threads
 * then wait, and that costs as much for one token as for many.
 */
export class Outbox {
  readonly #clock: Clock;
  readonly #held: (() => void)[] = [];
  /** When what is held must leave. */
  #dueUs = Number.POSITIVE_INFINITY;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get isEmpty(): boolean {
    return this.#held.length === 0;
  }

  /** `send` also makes the response, since a step leaves the caches cold for each one that is made alone. */
  add(send: () => void, mayWait: boolean): void {
    this.#held.push(send);
    this.#dueUs = Math.min(this.#dueUs, this.#clock.nowUs() + (mayWait ? MAX_HOLD_US : 0));
  }

  /** Sends all, unless it can wait for a step of this length. */
  sendBefore(stepUs: number): void {
    if (this.#clock.nowUs() + stepUs < this.#dueUs) return;
    for (const send of this.#held.splice(0)) send();
    this.#dueUs = Number.POSITIVE_INFINITY;
  }
}
