import type { Clock, Timer } from "../../base/clock.ts";

/**
 * Times an instance's running execution, less its pauses, and reports once if it passes the limit.
 * Its timer is left to run from one execution to the next, so that a request costs none.
 */
export class Watchdog implements Disposable {
  readonly #clock: Clock;
  readonly #limitUs: number;
  readonly #overdue: () => void;
  /** Moved forward by the length of each pause. Undefined while nothing runs. */
  #startUs: number | undefined;
  #pausedAtUs: number | undefined;
  #reported = false;
  #timer: Timer | undefined;

  constructor(clock: Clock, limitUs: number, overdue: () => void) {
    this.#clock = clock;
    this.#limitUs = limitUs;
    this.#overdue = overdue;
  }

  get ageUs(): number {
    return this.#startUs === undefined ? 0 : (this.#pausedAtUs ?? this.#clock.nowUs()) - this.#startUs;
  }

  start(): void {
    this.#startUs = this.#clock.nowUs();
    this.#pausedAtUs = undefined;
    this.#reported = false;
    this.#timer ??= this.#clock.after(this.#limitUs, this.#check);
  }

  stop(): void {
    this.#startUs = this.#pausedAtUs = undefined;
  }

  setPaused(paused: boolean): void {
    if (this.#startUs === undefined || paused === (this.#pausedAtUs !== undefined)) return;
    const { ageUs } = this;
    const nowUs = this.#clock.nowUs();
    this.#startUs = nowUs - ageUs;
    this.#pausedAtUs = paused ? nowUs : undefined;
    if (!paused) this.#timer ??= this.#clock.after(Math.max(this.#limitUs - ageUs, 0), this.#check);
  }

  [Symbol.dispose](): void {
    this.stop();
    this.#timer?.cancel();
  }

  readonly #check = (): void => {
    this.#timer = undefined;
    if (this.#startUs === undefined || this.#pausedAtUs !== undefined || this.#reported) return;
    const leftUs = this.#limitUs - this.ageUs;
    this.#reported = leftUs <= 0;
    if (this.#reported) this.#overdue();
    else this.#timer = this.#clock.after(leftUs, this.#check);
  };
}
