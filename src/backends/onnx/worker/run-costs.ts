/** The worker's own thread serves every instance, so it takes no run that may last longer than this. */
export const SHORT_RUN_US = 1000;
/** The trip to another thread and back costs about as much. */
export const TINY_RUN_US = 100;
/** Below this, a pool's threads cost more to wake than they save. */
const WIDE_RUN_US = 250;
/** Of the latest run, in the running mean. */
const LATEST_WEIGHT = 1 / 4;
/** For each run on another thread, whose time includes the trip. So one is tried here again now and then. */
const DECAY = 0.98;

/** Learns which runs of a graph are not worth the trip to another thread. */
export class RunCosts {
  /** The largest inputs that are known to make a short run. */
  #shortBytes = -1;
  #meanHereUs = 0;
  #lastEndUs = 0;

  get isWorthWidth(): boolean {
    return this.#meanHereUs >= WIDE_RUN_US;
  }

  /** A run that is short but not tiny stays only while the graph is mostly idle. Otherwise instances overlap. */
  staysHere(bytes: number, nowUs: number, isRunning: boolean): boolean {
    if (bytes > this.#shortBytes) return false;
    return this.#meanHereUs < TINY_RUN_US || (!isRunning && nowUs - this.#lastEndUs > this.#meanHereUs);
  }

  ran(bytes: number, startUs: number, endUs: number, wasHere: boolean): void {
    const tookUs = endUs - startUs;
    this.#lastEndUs = endUs;
    if (tookUs < SHORT_RUN_US) this.#shortBytes = Math.max(this.#shortBytes, bytes);
    else if (wasHere) this.#shortBytes = bytes - 1;
    if (wasHere) this.#meanHereUs += (Math.min(tookUs, SHORT_RUN_US) - this.#meanHereUs) * LATEST_WEIGHT;
    else this.#meanHereUs *= DECAY;
  }
}
