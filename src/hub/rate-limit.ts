import { setTimeout as sleep } from "node:timers/promises";
import { StatusError } from "../base/status.ts";
import type { HubReport } from "./report.ts";

/** The hub counts requests in windows of five minutes. */
const MAX_TOTAL_SECS = 660;
const MAX_WAITS = 12;
const LONGEST_GUESS_SECS = 60;

/** HTTP 429. */
export class RateLimited extends StatusError {
  readonly origin: string;
  /** How long to wait, if the answer says. */
  readonly secs: number | undefined;

  constructor(origin: string, headers: Headers, hasLogin: boolean) {
    const secs = secsOf(headers);
    const more = hasLogin ? "" : ", or set HF_TOKEN for a limit of your own";
    const when = secs ? `in ${secs} s` : "later";
    super("UNAVAILABLE", `${origin} limits how often it is asked (HTTP 429). Try again ${when}${more}.`);
    this.origin = origin;
    this.secs = secs;
  }
}

/** The waits of one pull, which share their bounds. */
export class RateLimitWaits {
  readonly #report: HubReport;
  #count = 0;
  #totalSecs = 0;

  constructor(report: HubReport) {
    this.#report = report;
  }

  /** Whether the error was a rate limit, and has been waited out. */
  async waitOut(error: unknown): Promise<boolean> {
    if (!(error instanceof RateLimited)) return false;
    const secs = Math.max(1, error.secs ?? Math.min(2 ** this.#count, LONGEST_GUESS_SECS));
    if (this.#count >= MAX_WAITS || this.#totalSecs + secs > MAX_TOTAL_SECS) return false;
    this.#count += 1;
    this.#totalSecs += secs;
    this.#report.info(`${error.origin} limits how often it is asked (HTTP 429): waiting ${secs} s`);
    await sleep(secs * 1000);
    return true;
  }
}

function secsOf(headers: Headers): number | undefined {
  const after = headers.get("retry-after") ?? "";
  const given = /\bt=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1] ?? /^\d+$/.exec(after)?.[0];
  if (given !== undefined) return Number(given);
  const untilMs = Date.parse(after);
  return Number.isNaN(untilMs) ? undefined : Math.max(0, Math.ceil((untilMs - Date.now()) / 1000));
}
