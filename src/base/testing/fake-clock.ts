import type { Clock, Timer } from "../clock.ts";

interface Pending {
  readonly dueUs: number;
  readonly callback: () => void;
}

/** A clock that moves only when told to. */
export class FakeClock implements Clock {
  #nowUs = 0;
  readonly #pending = new Set<Pending>();

  get pendingTimers(): number {
    return this.#pending.size;
  }

  nowUs(): number {
    return this.#nowUs;
  }

  after(delayUs: number, callback: () => void): Timer {
    const pending = { dueUs: this.#nowUs + delayUs, callback };
    this.#pending.add(pending);
    return { cancel: () => void this.#pending.delete(pending) };
  }

  /** Fires the timers that fall due, each at its own time. */
  advanceUs(stepUs: number): void {
    const endUs = this.#nowUs + stepUs;
    for (;;) {
      const [next] = [...this.#pending].sort((a, b) => a.dueUs - b.dueUs);
      if (!next || next.dueUs > endUs) break;
      this.#pending.delete(next);
      this.#nowUs = Math.max(this.#nowUs, next.dueUs);
      next.callback();
    }
    this.#nowUs = endUs;
  }
}
