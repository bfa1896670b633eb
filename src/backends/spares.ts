import { onAbort } from "../base/abort.ts";
import { type Clock, type Timer, US_PER_SECOND } from "../base/clock.ts";
import { StatusError } from "../base/status.ts";

/** Instances start right after their model is prepared. A spare that is left after this has no taker. */
export const SPARE_EXPIRY_US: number = 60 * US_PER_SECOND;

interface Spare<T> {
  readonly started: Promise<T>;
  readonly stop: AbortController;
}

/** Workers that are started ahead of the instances that will own them. */
export class Spares<T extends AsyncDisposable> implements AsyncDisposable {
  readonly #clock: Clock;
  readonly #start: (abort: AbortSignal) => Promise<T>;
  readonly #waiting: Spare<T>[];
  #expiry: Timer | undefined;
  #ended: Promise<unknown> | undefined;

  /** `start` rejects when it is aborted, and leaves nothing behind when it rejects. */
  constructor(count: number, clock: Clock, start: (abort: AbortSignal) => Promise<T>) {
    this.#clock = clock;
    this.#start = start;
    this.#waiting = Array.from({ length: Math.max(count, 1) }, () => {
      const stop = new AbortController();
      const started = start(stop.signal);
      started.catch(() => {}); // Whoever takes it hears of the failure.
      return { started, stop };
    });
  }

  /** The first, which stays a spare. Only before any is taken. */
  peek(abort: AbortSignal): Promise<T> {
    return waitFor(this.#waiting[0] as Spare<T>, abort);
  }

  /** The caller owns the result. It is a new one if no spare is left. */
  take(abort: AbortSignal): Promise<T> {
    const spare = this.#waiting.shift();
    if (this.#waiting.length === 0) this.#expiry?.cancel();
    return spare ? waitFor(spare, abort) : this.#start(abort);
  }

  expireLater(): void {
    this.#expiry = this.#clock.after(SPARE_EXPIRY_US, () => void this[Symbol.asyncDispose]());
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#expiry?.cancel();
    this.#ended ??= Promise.allSettled(
      this.#waiting.splice(0).map(async ({ started, stop }) => {
        stop.abort(new StatusError("CANCELLED", "no instance needs the worker"));
        await (await started)[Symbol.asyncDispose]();
      }),
    );
    await this.#ended;
  }
}

async function waitFor<T>({ started, stop }: Spare<T>, abort: AbortSignal): Promise<T> {
  using _listening = onAbort(abort, (reason) => stop.abort(reason));
  return await started;
}
