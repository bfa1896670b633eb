// Shares the thread among texts, so that a long one keeps no other waiting.

/** Yields wherever it can be interrupted. */
export type Work<T> = Generator<void, T, void>;

interface Waiter {
  readonly turnsHad: number;
  readonly signal: AbortSignal;
  readonly resume: () => void;
}

const TURN_MS = 4;

export class Turns {
  /** At most the model's `concurrency`. */
  readonly #waiters: Waiter[] = [];

  /** Work that ends in its first turn costs no promise. */
  run<T>(work: Work<T>, request: { readonly signal: AbortSignal }): T | Promise<T> {
    const step = takeTurn(work);
    return step.done ? step.value : this.finish(work, request.signal);
  }

  async finish<T>(work: Work<T>, signal: AbortSignal): Promise<T> {
    for (let turnsHad = 1; ; turnsHad++) {
      await new Promise<void>((resume) => {
        if (this.#waiters.push({ turnsHad, signal, resume }) === 1) this.#wakeNext();
      });
      signal.throwIfAborted();
      const step = takeTurn(work);
      if (step.done) return step.value;
    }
  }

  /** One in each round of the event loop, which hears of requests and cancellations. The newest goes first. */
  #wakeNext(): void {
    setImmediate(() => {
      const rank = ({ signal, turnsHad }: Waiter): number => (signal.aborted ? 0 : turnsHad);
      const next = this.#waiters.reduce((best, each) => (rank(each) < rank(best) ? each : best));
      this.#waiters.splice(this.#waiters.indexOf(next), 1);
      if (this.#waiters.length > 0) this.#wakeNext();
      next.resume();
    });
  }
}

function takeTurn<T>(work: Work<T>): IteratorResult<void, T> {
  const end = performance.now() + TURN_MS;
  for (;;) {
    const step = work.next();
    if (step.done || performance.now() >= end) return step;
  }
}
