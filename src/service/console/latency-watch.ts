import { type Clock, US_PER_SECOND } from "../../base/clock.ts";
import { RecentQuantiles } from "../../metrics/recent-quantiles.ts";
import type { RecentFailures, Watcher } from "../../model/recent-failures.ts";
import type { VersionActivity } from "./documents.ts";

export const WINDOW_US = 10 * US_PER_SECOND;
export const LAPSE_US = 30 * US_PER_SECOND;

/** Times a generation's requests. The first request after it has lapsed removes it, so it needs no timer. */
export class LatencyWatch implements Watcher {
  readonly #recentFailures: RecentFailures;
  readonly #clock: Clock;
  #recent: RecentQuantiles | undefined;
  #lapsesUs = 0;

  private constructor(recentFailures: RecentFailures, clock: Clock) {
    this.#recentFailures = recentFailures;
    this.#clock = clock;
  }

  /** Starts the generation's watch, or keeps it from lapsing. All consoles share it. */
  static renew(recentFailures: RecentFailures, clock: Clock): LatencyWatch {
    const watch =
      recentFailures.watcher instanceof LatencyWatch
        ? recentFailures.watcher
        : new LatencyWatch(recentFailures, clock);
    watch.#lapsesUs = clock.nowUs() + LAPSE_US;
    recentFailures.watcher = watch;
    return watch;
  }

  succeeded(elapsedUs: number, endUs: number): void {
    if (endUs > this.#lapsesUs) {
      this.#recentFailures.watcher = undefined;
      return;
    }
    this.#recent ??= new RecentQuantiles(this.#clock, WINDOW_US);
    this.#recent.observe(elapsedUs);
  }

  latencyUs(): VersionActivity["latencyUs"] {
    const recent = this.#recent;
    const p50 = recent?.at(0.5) ?? Number.NaN;
    if (recent && !Number.isNaN(p50)) return { p50, p90: recent.at(0.9), p99: recent.at(0.99) };
    this.#recent = undefined;
    return null;
  }
}
