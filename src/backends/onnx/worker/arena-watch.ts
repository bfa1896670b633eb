import { type Clock, type Timer, US_PER_SECOND } from "../../../base/clock.ts";

export const CHECK_EVERY_US: number = 5 * US_PER_SECOND;
/** Under traffic that never pauses. The runs may need the memory again at once, so this is rare. */
export const CHECKS_WHILE_BUSY = 12;
/** Less is not worth the page faults of the next run. */
export const TRIM_FROM_BYTES: number = 32 * 2 ** 20;

/** Has the arena trimmed after runs that grew it. The sizes of their inputs and outputs do not tell which do. */
export class ArenaWatch implements Disposable {
  readonly #clock: Clock;
  readonly #residentBytes: () => number;
  readonly #trim: () => void;
  readonly #isRunning: () => boolean;
  #trimmedBytes: number;
  #timer: Timer | undefined;
  #hasRun = false;
  #checks = 0;

  constructor(clock: Clock, residentBytes: () => number, trim: () => void, isRunning: () => boolean) {
    this.#clock = clock;
    this.#residentBytes = residentBytes;
    this.#trim = trim;
    this.#isRunning = isRunning;
    this.#trimmedBytes = residentBytes();
  }

  ran(): void {
    if (this.#timer) this.#hasRun = true;
    else this.#checkLater();
  }

  trimNow(): void {
    this.#trim();
    // What a run under way holds is left for a later trim.
    if (!this.#isRunning()) this.#trimmedBytes = this.#residentBytes();
  }

  [Symbol.dispose](): void {
    this.#timer?.cancel();
  }

  #checkLater(): void {
    this.#hasRun = false;
    this.#timer = this.#clock.after(CHECK_EVERY_US, () => this.#check());
  }

  #check(): void {
    const isRunning = this.#isRunning();
    if ((this.#hasRun || isRunning) && ++this.#checks < CHECKS_WHILE_BUSY) {
      this.#checkLater();
      return;
    }
    this.#timer = undefined;
    this.#checks = 0;
    if (this.#residentBytes() - this.#trimmedBytes >= TRIM_FROM_BYTES) this.trimNow();
    if (isRunning) this.#checkLater();
  }
}
