import { type Clock, US_PER_SECOND } from "../base/clock.ts";

/** A model may be loaded again with another configuration. */
const KEPT_US = 30 * US_PER_SECOND;
const MAX_KEPT = 1024;
const TIMEOUT_MS = 5000;

/** What the upstream has said of its models. A question that fails gives undefined, which is kept too. */
export class Lookups<T> {
  readonly #clock: Clock;
  readonly #kept = new Map<string, { readonly atUs: number; readonly answer: Promise<T | undefined> }>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get(model: string, version: string, ask: (signal: AbortSignal) => Promise<T>): Promise<T | undefined> {
    const key = JSON.stringify([model, version]);
    const atUs = this.#clock.nowUs();
    const kept = this.#kept.get(key);
    if (kept && atUs - kept.atUs < KEPT_US) return kept.answer;
    if (this.#kept.size >= MAX_KEPT) this.#kept.clear();
    const answer = ask(AbortSignal.timeout(TIMEOUT_MS)).catch(() => undefined);
    this.#kept.set(key, { atUs, answer });
    return answer;
  }
}
