/** The worker's own thread serves every instance, so it takes no run that may last longer than this. */
export const SHORT_RUN_US = 1000;
/** The trip to another thread and back costs about as much. */
const TINY_RUN_US = 100;
/** Below this, a pool's threads cost more to wake than they save. */
const WIDE_RUN_US = 250;
/** Of the latest run, in the running mean. */
const LATEST_WEIGHT = 1 / 4;
/** For each run on another thread, whose time includes the trip. So one is tried here again now and then. */
const DECAY = 0.98;
/** Of short runs whose sizes do not cover each other. */
const KEPT_SIZES = 8;

/** The bytes and the axes of each input. Bytes alone say too little: 1 by n can be quick where n by 1 is slow. */
export type Sizes = readonly number[];

/** Learns which runs of a graph are not worth the trip to another thread. */
export class RunCosts {
  /** The largest inputs that are known to make a short run. */
  #short: Sizes[] = [];
  #meanHereUs = 0;
  #lastEndUs = 0;

  get isWorthWidth(): boolean {
    return this.#meanHereUs >= WIDE_RUN_US;
  }

  /** A run that is short but not tiny stays only while the graph is mostly idle. Otherwise instances overlap. */
  staysHere(sizes: Sizes, nowUs: number, isRunning: boolean): boolean {
    if (!this.#isShort(sizes)) return false;
    return this.#meanHereUs < TINY_RUN_US || (!isRunning && nowUs - this.#lastEndUs > this.#meanHereUs);
  }

  ran(sizes: Sizes, startUs: number, endUs: number, wasHere: boolean): void {
    const tookUs = endUs - startUs;
    this.#lastEndUs = endUs;
    if (tookUs >= SHORT_RUN_US) {
      if (wasHere) this.#short = this.#short.filter((short) => !covers(short, sizes));
    } else if (!this.#isShort(sizes)) {
      this.#short = [sizes, ...this.#short.filter((short) => !covers(sizes, short))].slice(0, KEPT_SIZES);
    }
    if (wasHere) this.#meanHereUs += (Math.min(tookUs, SHORT_RUN_US) - this.#meanHereUs) * LATEST_WEIGHT;
    else this.#meanHereUs *= DECAY;
  }

  #isShort(sizes: Sizes): boolean {
    for (const short of this.#short) if (covers(short, sizes)) return true;
    return false;
  }
}

function covers(larger: Sizes, sizes: Sizes): boolean {
  if (larger.length !== sizes.length) return false;
  for (let index = 0; index < sizes.length; index++)
    if ((sizes[index] as number) > (larger[index] as number)) return false;
  return true;
}
