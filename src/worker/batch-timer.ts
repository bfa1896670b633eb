import type { Call, CallOutcome, CallTimer, TimedModel } from "../contract/call.ts";

/** For a BLS call that does not say which request of its batch it serves. All of them wait for it. */
export function timerOfAll(given: readonly (CallTimer | undefined)[]): CallTimer | undefined {
  if (given.length === 1) return given[0];
  const timers = [...new Set(given)].filter((timer) => timer !== undefined);
  return timers.length > 1 ? new BatchTimer(timers) : timers[0];
}

class BatchTimer implements CallTimer {
  readonly #timers: readonly CallTimer[];

  constructor(timers: readonly CallTimer[]) {
    this.#timers = timers;
  }

  /** The first one's. */
  get requestId(): string {
    return this.#timers[0]?.requestId ?? "";
  }

  step(model: string, version: number): CallTimer | undefined {
    return timerOfAll(this.#timers.map((timer) => timer.step(model, version)));
  }

  awaitsLoad(nowUs: number): void {
    for (const timer of this.#timers) timer.awaitsLoad(nowUs);
  }

  loadEnded(nowUs: number): void {
    for (const timer of this.#timers) timer.loadEnded(nowUs);
  }

  reached(model: TimedModel): void {
    for (const timer of this.#timers) timer.reached(model);
  }

  began(call: Call, isEnsemble: boolean): void {
    for (const timer of this.#timers) timer.began(call, isEnsemble);
  }

  ended(call: Call, nowUs: number, outcome: CallOutcome): void {
    for (const timer of this.#timers) timer.ended(call, nowUs, outcome);
  }

  refused(): void {
    for (const timer of this.#timers) timer.refused();
  }
}
