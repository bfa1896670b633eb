import { setMaxListeners } from "node:events";
import { onAbort } from "../base/abort.ts";
import { OutOfTime } from "./bench.ts";
import { clamp } from "./statistics.ts";

/** The time that the command has, and what each part gets. */
export class Budget implements Disposable {
  readonly totalSecs: number;
  readonly #interrupt: AbortSignal;
  #limit: Disposable | undefined;
  #signal: AbortSignal;
  #uncountedMs = 0;

  constructor(totalSecs: number, interrupt: AbortSignal) {
    this.totalSecs = totalSecs;
    this.#interrupt = interrupt;
    this.#signal = interrupt;
  }

  get runSecs(): number {
    return clamp(this.totalSecs / 300, 0.05, 3);
  }

  /** Aborts at the limit with `OutOfTime`, or when the user interrupts. */
  get signal(): AbortSignal {
    return this.#signal;
  }

  /** Since the process began, less what was `uncounted`. */
  nowSecs(): number {
    return (performance.now() - this.#uncountedMs) / 1000;
  }

  /** For work that may install an environment. It moves only the limits that are set afterwards. */
  async uncounted<T>(work: () => Promise<T>): Promise<T> {
    const startMs = performance.now();
    try {
      return await work();
    } finally {
      this.#uncountedMs += performance.now() - startMs;
    }
  }

  /** In place of any earlier limit. */
  stopAt(secs: number): void {
    this[Symbol.dispose]();
    const stop = new AbortController();
    const timer = setTimeout(() => stop.abort(new OutOfTime()), Math.max(0, 1000 * (secs - this.nowSecs())));
    const listening = onAbort(this.#interrupt, (reason) => stop.abort(reason));
    setMaxListeners(0, stop.signal); // One for each request under way.
    this.#signal = stop.signal;
    this.#limit = {
      [Symbol.dispose]: () => {
        clearTimeout(timer);
        listening[Symbol.dispose]();
      },
    };
  }

  [Symbol.dispose](): void {
    this.#limit?.[Symbol.dispose]();
  }
}
