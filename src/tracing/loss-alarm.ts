import { type Clock, US_PER_SECOND } from "../base/clock.ts";
import type { Log } from "../base/log.ts";

const INTERVAL_US = 60 * US_PER_SECOND;

/** Says that traces are being lost, at most once a minute. */
export class LossAlarm {
  readonly #clock: Clock;
  readonly #log: Log;
  #raisedUs = Number.NEGATIVE_INFINITY;

  constructor(clock: Clock, log: Log) {
    this.#clock = clock;
    this.#log = log;
  }

  raise(cause: string): void {
    const nowUs = this.#clock.nowUs();
    if (nowUs - this.#raisedUs < INTERVAL_US) return;
    this.#raisedUs = nowUs;
    this.#log.error(`traces are being lost: ${cause}.`);
  }
}
