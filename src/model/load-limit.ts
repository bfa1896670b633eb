import { US_PER_SECOND } from "../base/clock.ts";
import { unavailable } from "../base/status.ts";
import type { ModelParts } from "./parts.ts";

/** Runs a part of a load, and aborts it when `abort` does or when it has taken too long. */
export async function withinLoadLimit<T>(
  subject: string,
  { clock, loadTimeoutUs }: ModelParts,
  abort: AbortSignal,
  start: (abort: AbortSignal) => Promise<T>,
): Promise<T> {
  abort.throwIfAborted();
  const starting = new AbortController();
  const stop = (): void => starting.abort(abort.reason);
  const timer = clock.after(loadTimeoutUs, () =>
    starting.abort(
      unavailable(
        `${subject} did not start within ${loadTimeoutUs / US_PER_SECOND} s. ` +
          "Raise --model-load-timeout-secs if it needs longer.",
      ),
    ),
  );
  abort.addEventListener("abort", stop);
  try {
    return await start(starting.signal);
  } finally {
    abort.removeEventListener("abort", stop);
    timer.cancel();
  }
}
