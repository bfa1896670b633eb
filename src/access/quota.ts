import type { Clock } from "../base/clock.ts";
import type { Rate } from "./key-file.ts";

/** A token bucket. It counts what has been spent rather than what is left, so that a new rate forgives nothing. */
export class Quota {
  readonly #clock: Clock;
  #rate: Rate | undefined;
  #spent = 0;
  #atUs = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  setRate(rate: Rate | undefined): void {
    this.#refill();
    this.#rate = rate;
  }

  /** It may spend more than is left, and then owes the rest. */
  spend(amount: number): void {
    if (!this.#rate) return;
    this.#refill();
    this.#spent += amount;
  }

  /** How long until one is left, or can be borrowed from the next period. 0 if it is now. */
  waitUs(mayBorrow: boolean): number {
    const rate = this.#rate;
    if (!rate) return 0;
    const available = this.left() + (mayBorrow ? rate.count : 0);
    return (Math.max(1 - available, 0) * rate.periodUs) / rate.count;
  }

  left(): number {
    if (!this.#rate) return Number.POSITIVE_INFINITY;
    this.#refill();
    return this.#rate.count - this.#spent;
  }

  #refill(): void {
    const nowUs = this.#clock.nowUs();
    const rate = this.#rate;
    if (rate) this.#spent = Math.max(this.#spent - ((nowUs - this.#atUs) * rate.count) / rate.periodUs, 0);
    this.#atUs = nowUs;
  }
}
