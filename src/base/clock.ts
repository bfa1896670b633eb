import { performance } from "node:perf_hooks";

export interface Timer {
  cancel(): void;
}

/** Time is passed in, so that tests can move it by hand. */
export interface Clock {
  /** Monotonic, with a fraction. */
  nowUs(): number;
  /** Calls back once, never early and never before `after` returns. */
  after(delayUs: number, callback: () => void): Timer;
}

const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;
const TIMER_RESOLUTION_US = 1000;

function nowUs(): number {
  return performance.now() * 1000;
}

/** Node's timers round to 1 ms, so the last millisecond is spent polling the event loop. */
class SystemTimer implements Timer {
  readonly #dueUs: number;
  #callback: (() => void) | undefined;
  #timeout: NodeJS.Timeout | undefined;
  #immediate: NodeJS.Immediate | undefined;

  constructor(delayUs: number, callback: () => void) {
    this.#dueUs = nowUs() + delayUs;
    this.#callback = callback;
    this.#arm(delayUs);
  }

  cancel(): void {
    clearTimeout(this.#timeout);
    clearImmediate(this.#immediate);
    this.#forget();
  }

  /** Owners keep spent timers, and a spent Immediate still refers to all others of its turn and their arguments. */
  #forget(): void {
    this.#callback = this.#timeout = this.#immediate = undefined;
  }

  #arm(leftUs: number): void {
    if (leftUs < TIMER_RESOLUTION_US) this.#immediate = setImmediate(this.#check);
    else this.#timeout = setTimeout(this.#check, Math.min(Math.floor(leftUs / 1000), LONGEST_TIMEOUT_MS));
  }

  readonly #check = (): void => {
    const leftUs = this.#dueUs - nowUs();
    if (leftUs > 0) {
      this.#arm(leftUs);
      return;
    }
    const callback = this.#callback;
    this.#forget();
    callback?.();
  };
}

export const systemClock: Clock = {
  nowUs,
  after: (delayUs, callback) => new SystemTimer(delayUs, callback),
};

export const US_PER_SECOND = 1_000_000;

/** Whether `work` settled in time. A rejection is passed on. */
export async function within(clock: Clock, limitUs: number, work: Promise<unknown>): Promise<boolean> {
  let timer: Timer | undefined;
  const late = new Promise<false>((resolve) => {
    timer = clock.after(limitUs, () => resolve(false));
  });
  try {
    return await Promise.race([work.then(() => true), late]);
  } finally {
    timer?.cancel();
  }
}
