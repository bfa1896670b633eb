import type { Clock } from "./clock.ts";
import { Deferred } from "./deferred.ts";

/** Passes on the reason of an abort, at once if there has been one, until the result is disposed. */
export function onAbort(signal: AbortSignal, react: (reason: AbortSignal["reason"]) => void): Disposable {
  const listener = (): void => react(signal.reason);
  if (signal.aborted) listener();
  signal.addEventListener("abort", listener);
  return { [Symbol.dispose]: () => signal.removeEventListener("abort", listener) };
}

/** Stops waiting at an abort. The work goes on, and its failure after that is dropped. */
export async function unlessAborted<T>(signal: AbortSignal, work: Promise<T>): Promise<T> {
  const aborted = new Deferred<never>();
  using _listening = onAbort(signal, aborted.reject);
  return await Promise.race([work, aborted.promise]);
}

/** Gives the job a signal that is aborted when `abort` is, or with `late()` once the time is up. */
export async function withDeadline<T>(
  clock: Clock,
  limitUs: number,
  late: () => Error,
  abort: AbortSignal,
  job: (stop: AbortSignal) => Promise<T>,
): Promise<T> {
  abort.throwIfAborted();
  const stop = new AbortController();
  const timer = clock.after(limitUs, () => stop.abort(late()));
  using _listening = onAbort(abort, (reason) => stop.abort(reason));
  try {
    return await job(stop.signal);
  } finally {
    timer.cancel();
  }
}
