import { US_PER_SECOND } from "../../../base/clock.ts";

/** How much work a judgement rests on. */
const WINDOW_US = US_PER_SECOND / 4;
/** A thread that lacks this much of a core holds the others up for longer than it helps. */
const MISSING_CORES = 0.4;
const NOISE_PER_THREAD = 0.02;
/** More are tried only while the present ones get this much of their cores. */
const AT_EASE_SHARE = 0.9;
/** One starved step can take seconds, so the wait after it grows with what it cost. */
const WAIT_PER_STARVED_US = 8;
const LONGEST_WAIT_US = 60 * US_PER_SECOND;
const FIRST_RETRY_US = 2 * US_PER_SECOND;
const LAST_RETRY_US = 8 * US_PER_SECOND;

/**
 * Keeps a model's threads to the cores that it really gets. They spin while they wait for each other, hundreds of
 * times in a step, so one that must share its core makes the step several times slower than having none.
 */
export class ThreadCount {
  value: number;
  readonly #most: number;
  #wallUs = 0;
  #cpuUs = 0;
  #retryUs = FIRST_RETRY_US;
  #raiseAtUs = 0;
  #isOnTrial = false;

  constructor(most: number) {
    this.#most = this.value = most;
  }

  /** Takes the times of a step that has ended at `nowUs`. */
  record(wallUs: number, cpuUs: number, nowUs: number): void {
    this.#wallUs += wallUs;
    this.#cpuUs += cpuUs;
    if (this.#wallUs < WINDOW_US) return;
    const windowUs = this.#wallUs;
    const cores = this.#cpuUs / windowUs;
    this.#wallUs = this.#cpuUs = 0;
    const isStarved = this.value > 1 && this.value - cores > MISSING_CORES + NOISE_PER_THREAD * this.value;
    if (this.#isOnTrial)
      this.#retryUs = isStarved ? Math.min(2 * this.#retryUs, LAST_RETRY_US) : FIRST_RETRY_US;
    const isAtEase = cores > AT_EASE_SHARE * this.value;
    this.#isOnTrial = !isStarved && isAtEase && this.value < this.#most && nowUs >= this.#raiseAtUs;
    if (isStarved) {
      this.value = Math.max(Math.floor(cores), 1);
      this.#raiseAtUs =
        nowUs + Math.max(this.#retryUs, Math.min(windowUs * WAIT_PER_STARVED_US, LONGEST_WAIT_US));
    } else if (this.#isOnTrial) {
      this.value += Math.ceil((this.#most - this.value) / 2);
    }
  }
}
