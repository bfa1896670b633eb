import type { Code, StatusError } from "../base/status.ts";

export const MAX_FAILURES = 20;
export const MAX_FAILURE_CHARACTERS = 8192;

/** All the failed requests that had one message. */
export interface Failure {
  readonly code: Code;
  readonly message: string;
  readonly count: number;
  /** Of the latest, in milliseconds since 1970. */
  readonly atMs: number;
  /** The `id` in its body, and its `x-request-id`. */
  readonly requestId: string;
  readonly xRequestId: string;
}

export interface Watcher {
  /** `endUs` is a moment on the clock. */
  succeeded(elapsedUs: number, endUs: number): void;
}

/** What a generation keeps for someone who looks into it. It goes with the generation. */
export class RecentFailures {
  /** Set only while someone looks. */
  watcher: Watcher | undefined;
  /** By message, oldest first. */
  readonly #failures = new Map<string, Failure>();

  failed({ code, message: whole }: StatusError, requestId: string, xRequestId = ""): void {
    if (code === "CANCELLED") return;
    const message = cut(whole, MAX_FAILURE_CHARACTERS);
    const count = (this.#failures.get(message)?.count ?? 0) + 1;
    this.#failures.delete(message);
    this.#failures.set(message, {
      code,
      message,
      count,
      atMs: Date.now(),
      requestId: cut(requestId, 200),
      xRequestId,
    });
    if (this.#failures.size > MAX_FAILURES)
      this.#failures.delete(this.#failures.keys().next().value as string);
  }

  /** Newest first. */
  failures(): Failure[] {
    return [...this.#failures.values()].reverse();
  }
}

/** Keeps both ends, since a traceback follows its message. A copy, since a slice would keep the whole alive. */
function cut(text: string, limit: number): string {
  if (text.length <= limit) return text;
  return Buffer.from(`${text.slice(0, limit / 2)} [...] ${text.slice(-limit / 2)}`).toString();
}
