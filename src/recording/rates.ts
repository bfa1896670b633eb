import { type Clock, US_PER_SECOND } from "../base/clock.ts";

/** After a quiet time, this much of the rate may come at once. */
const BURST_US = 10 * US_PER_SECOND;
/** In front of another server, a model's name is whatever a client says. */
const MAX_MODELS = 4096;

/** The rate at which each model is sampled. */
export class Rates {
  readonly #clock: Clock;
  readonly #intervalUs: number;
  /** When each model will have its whole burst again. */
  readonly #restedUs = new Map<string, number>();

  constructor(perSecond: number, clock: Clock) {
    this.#intervalUs = US_PER_SECOND / perSecond;
    this.#clock = clock;
  }

  allows(model: string): boolean {
    return (this.#restedUs.get(model) ?? Number.NEGATIVE_INFINITY) - this.#clock.nowUs() < BURST_US;
  }

  /** It may run into debt, as the steps of a sequence do. */
  charge(model: string, requests: number): void {
    const fromUs = Math.max(this.#restedUs.get(model) ?? 0, this.#clock.nowUs());
    this.#restedUs.delete(model);
    this.#restedUs.set(model, fromUs + requests * this.#intervalUs);
    if (this.#restedUs.size > MAX_MODELS) this.#restedUs.delete(this.#restedUs.keys().next().value as string);
  }
}
