import { type Clock, US_PER_SECOND } from "../base/clock.ts";

/** The window moves on a slice at a time. */
const SLICES = 5;

/** Each bin is 2% wider than the one before, so its middle is within 1% of all that it holds. */
const LOG_GROWTH = Math.log(1.02);
/** From a microsecond to a day. Bin 0 holds what is shorter, and the last what is longer. */
const BINS = Math.ceil(Math.log(86_400 * US_PER_SECOND) / LOG_GROWTH) + 1;

/** Quantiles of the latest durations, in a fixed amount of memory. */
export class RecentQuantiles {
  readonly #clock: Clock;
  readonly #sliceUs: number;
  readonly #counts = new Uint32Array(SLICES * BINS);
  #slice = 0;

  constructor(clock: Clock, windowUs = 60 * US_PER_SECOND) {
    this.#clock = clock;
    this.#sliceUs = windowUs / SLICES;
  }

  observe(durationUs: number): void {
    this.#moveOn();
    const bin = durationUs < 1 ? 0 : Math.min(1 + Math.floor(Math.log(durationUs) / LOG_GROWTH), BINS - 1);
    (this.#counts[(this.#slice % SLICES) * BINS + bin] as number) += 1;
  }

  /** In whole microseconds. NaN if the window is empty, as Prometheus expects. */
  at(quantile: number): number {
    this.#moveOn();
    let total = 0;
    for (let at = 0; at < this.#counts.length; at++) total += this.#counts[at] as number;
    let left = Math.max(Math.ceil(quantile * total), 1);
    for (let bin = 0; bin < BINS; bin++) {
      for (let slice = 0; slice < SLICES; slice++) left -= this.#counts[slice * BINS + bin] as number;
      if (left <= 0) return bin === 0 ? 0 : Math.round(Math.exp((bin - 0.5) * LOG_GROWTH));
    }
    return Number.NaN;
  }

  #moveOn(): void {
    const now = Math.floor(this.#clock.nowUs() / this.#sliceUs);
    for (let slice = Math.max(this.#slice, now - SLICES) + 1; slice <= now; slice++) {
      const start = (slice % SLICES) * BINS;
      this.#counts.fill(0, start, start + BINS);
    }
    this.#slice = now;
  }
}
