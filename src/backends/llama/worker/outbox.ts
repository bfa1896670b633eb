import { type Clock, US_PER_SECOND } from "../../../base/clock.ts";
import type { InferResponse, Responder } from "../../../contract/inference.ts";

/** Twenty updates a second read as a smooth stream. */
const MAX_HOLD_US = US_PER_SECOND / 20;

/**
 * Lets the tokens of quick steps leave together. Waking the server takes a core from a step whose other threads
 * then wait, and that costs as much for one token as for many.
 */
export class Outbox {
  readonly #clock: Clock;
  readonly #held: (readonly [Responder, InferResponse, final: boolean])[] = [];
  /** When what is held must leave. */
  #dueUs = Number.POSITIVE_INFINITY;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get isEmpty(): boolean {
    return this.#held.length === 0;
  }

  /** An answer's first and last responses do not wait. */
  add(call: Responder, response: InferResponse, place: "first" | "middle" | "last"): void {
    this.#held.push([call, response, place === "last"]);
    this.#dueUs = Math.min(this.#dueUs, this.#clock.nowUs() + (place === "middle" ? MAX_HOLD_US : 0));
  }

  /** Sends all, unless it can wait for a step of this length. */
  sendBefore(stepUs: number): void {
    if (this.#clock.nowUs() + stepUs < this.#dueUs) return;
    for (const [call, response, final] of this.#held.splice(0)) call.respond(response, final);
    this.#dueUs = Number.POSITIVE_INFINITY;
  }
}
