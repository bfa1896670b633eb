import type { Clock, Timer } from "../base/clock.ts";

/** At most one timer, set by the moment at which it is due. */
export class Alarm {
  readonly #clock: Clock;
  readonly #callback: () => void;
  #timer: Timer | undefined;
  #dueUs = Number.POSITIVE_INFINITY;

  constructor(clock: Clock, callback: () => void) {
    this.#clock = clock;
    this.#callback = callback;
  }

  /** Leaves an earlier setting alone. */
  ringBy(dueUs: number): void {
    if (dueUs >= this.#dueUs) return;
    this.#timer?.cancel();
    this.#dueUs = dueUs;
    this.#timer = this.#clock.after(Math.max(dueUs - this.#clock.nowUs(), 0), () => {
      this.clear();
      this.#callback();
    });
  }

  /** True if the moment has come. Otherwise rings when it does. */
  reached(dueUs: number): boolean {
    if (this.#clock.nowUs() >= dueUs) return true;
    this.ringBy(dueUs);
    return false;
  }

  clear(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    this.#dueUs = Number.POSITIVE_INFINITY;
  }
}
