import { withDeadline } from "../base/abort.ts";
import { US_PER_SECOND } from "../base/clock.ts";
import { unavailable } from "../base/status.ts";
import type { ModelParts } from "./parts.ts";

/** Runs a part of a load, and aborts it when `abort` does or when it has taken too long. */
export function withinLoadLimit<T>(
  subject: string,
  { clock, loadTimeoutUs }: ModelParts,
  abort: AbortSignal,
  start: (abort: AbortSignal) => Promise<T>,
): Promise<T> {
  const late = (): Error =>
    unavailable(
      `${subject} did not start within ${loadTimeoutUs / US_PER_SECOND} s. ` +
        "Raise --model-load-timeout-secs if it needs longer.",
    );
  return withDeadline(clock, loadTimeoutUs, late, abort, start);
}
