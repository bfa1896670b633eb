import { writeSync } from "node:fs";
import { Queue } from "./queue.ts";

export const MAX_BACKLOG_BYTES = 4 * 1024 * 1024;
const RETRY_MS = 10;
/** How long, in all, the end of the process waits for a reader that has fallen behind. */
const DRAIN_LIMIT_MS = 2000;

/**
 * Writes lines to a descriptor that it does not own, and never throws. It avoids `process.stderr`, which
 * buffers without a bound, drops its buffer at exit, and makes a pipe non-blocking for the workers too.
 */
export class LogOutput {
  readonly #descriptor: number;
  readonly #lossNotice: (lines: number) => string;
  /** What a full pipe has not taken yet. */
  readonly #backlog = new Queue<Buffer>();
  #backlogBytes = 0;
  #lostLines = 0;
  #retry: NodeJS.Timeout | undefined;

  constructor(descriptor: number, lossNotice: (lines: number) => string) {
    this.#descriptor = descriptor;
    this.#lossNotice = lossNotice;
  }

  write(line: string): void {
    if (this.#backlogBytes >= MAX_BACKLOG_BYTES) this.#flush();
    if (this.#backlogBytes >= MAX_BACKLOG_BYTES) {
      this.#lostLines += 1;
      return;
    }
    this.#push(line);
    this.#flushOrRetry();
  }

  /** Blocks, within a bound, until the backlog is out. Afterwards nothing refers to the descriptor. */
  readonly drain = (): void => {
    this.#stopRetrying();
    const sleeper = new Int32Array(new SharedArrayBuffer(4));
    for (let waitedMs = 0; !this.#flush() && waitedMs < DRAIN_LIMIT_MS; waitedMs += RETRY_MS) {
      Atomics.wait(sleeper, 0, 0, RETRY_MS);
    }
    this.#dropBacklog();
  };

  readonly #flushOrRetry = (): void => {
    if (this.#flush()) {
      this.#stopRetrying();
    } else if (!this.#retry) {
      this.#retry = setInterval(this.#flushOrRetry, RETRY_MS).unref();
      process.on("exit", this.drain);
    }
  };

  #stopRetrying(): void {
    if (!this.#retry) return;
    clearInterval(this.#retry);
    this.#retry = undefined;
    process.off("exit", this.drain);
  }

  /** False if the descriptor is full. */
  #flush(): boolean {
    try {
      for (let first = this.#backlog.first; first; first = this.#backlog.first) {
        const written = writeSync(this.#descriptor, first.item);
        this.#backlog.shift();
        this.#backlogBytes -= written;
        if (written < first.item.length) this.#backlog.unshift(first.item.subarray(written));
        if (this.#backlog.size === 0 && this.#lostLines > 0) {
          this.#push(this.#lossNotice(this.#lostLines));
          this.#lostLines = 0;
        }
      }
    } catch (failure) {
      if ((failure as NodeJS.ErrnoException).code === "EAGAIN") return false;
      this.#dropBacklog(); // The reader has gone, or the disk is full.
    }
    return true;
  }

  #push(line: string): void {
    const bytes = Buffer.from(line);
    this.#backlog.push(bytes);
    this.#backlogBytes += bytes.length;
  }

  #dropBacklog(): void {
    while (this.#backlog.shift()) this.#lostLines += 1;
    this.#backlogBytes = 0;
  }
}
