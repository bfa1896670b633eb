import { US_PER_SECOND } from "../base/clock.ts";

export const POLL_INTERVAL_US = US_PER_SECOND / 16;

/**
 * Measures time by the ticks of a timer, between which the event loop polls its sockets. However long the
 * server is busy or stopped, and so blind to what its clients do, that counts as one interval.
 */
export class PollHistory {
  readonly #ticksUs: number[] = [];
  readonly #longestUs: number;

  constructor(longestUs: number) {
    this.#longestUs = longestUs;
  }

  tick(nowUs: number): void {
    // A timer that is stopped and started again ticks early.
    if (nowUs < (this.#ticksUs.at(-1) ?? Number.NEGATIVE_INFINITY) + POLL_INTERVAL_US) return;
    if (this.#ticksUs.length * POLL_INTERVAL_US > this.#longestUs) this.#ticksUs.shift();
    this.#ticksUs.push(nowUs);
  }

  /** Whether the server has polled for `durationUs` since `sinceUs`. */
  hasPolled(durationUs: number, sinceUs: number): boolean {
    const tickUs = this.#ticksUs.at(-1 - durationUs / POLL_INTERVAL_US);
    return tickUs !== undefined && sinceUs <= tickUs;
  }
}
