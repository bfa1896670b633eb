import type { Clock } from "../../base/clock.ts";
import type { Durations } from "../frame.ts";
import type { Phases } from "./runtime.ts";

/** Times one execution. If the model runs several times, all from its first start to its last end counts. */
export class Stopwatch implements Phases {
  readonly #clock: Clock;
  readonly #startUs: number;
  #report: ((durations: Durations) => void) | undefined;
  #modelStartUs: number | undefined;
  #modelEndUs: number | undefined;

  constructor(clock: Clock, report: (durations: Durations) => void) {
    this.#report = report;
    this.#clock = clock;
    this.#startUs = clock.nowUs();
  }

  modelStarts(): void {
    this.#modelStartUs ??= this.#clock.nowUs();
  }

  modelEnds(): void {
    this.#modelEndUs = this.#clock.nowUs();
  }

  executionEnds(): void {
    if (!this.#report) return;
    const endUs = this.#clock.nowUs();
    const modelStartUs = this.#modelStartUs ?? this.#startUs;
    const modelEndUs = this.#modelEndUs ?? endUs;
    this.#report([modelStartUs - this.#startUs, modelEndUs - modelStartUs, endUs - modelEndUs]);
    this.#report = undefined;
  }
}
