import type { CallControl } from "../../contract/inference.ts";

/** With more than this on its way to the client, the model is paused until half of it has left. */
export const MAX_BACKLOG_BYTES = 256 * 1024;

/** The last keeps nginx from holding events back. */
export const EVENT_STREAM_HEADERS = [
  ["Content-Type", "text/event-stream; charset=utf-8"],
  ["Cache-Control", "no-cache"],
  ["X-Accel-Buffering", "no"],
].flat();

/** What a stream has not yet got to its client. It keeps the model from running far ahead. */
export class Backlog {
  #bytes = 0;
  #control: CallControl | undefined;
  #paused = false;

  started(control: CallControl): void {
    this.#control = control;
    this.add(0);
  }

  /** Negative for bytes that have left. */
  add(bytes: number): void {
    this.#bytes += bytes;
    const paused = this.#bytes > (this.#paused ? MAX_BACKLOG_BYTES / 2 : MAX_BACKLOG_BYTES);
    if (paused === this.#paused || !this.#control) return;
    this.#paused = paused;
    this.#control.setPaused(paused);
  }

  /** Cancels the call. */
  cancel(): void {
    const control = this.#control;
    this.#control = undefined;
    control?.cancel();
    // A model that waits for room would never see that it was cancelled.
    if (this.#paused) control?.setPaused(false);
  }
}
