import type { SharedFile, Window } from "./shared-file.ts";
import { SMALLEST_SLOT_BYTES } from "./tensor-memory.ts";

const STARTED_AT = 0;
const FINISHED_AT = 8;
const REVOKED_AT = 64;
/** More than the batches that are ever sent ahead. */
const REVOKED_WORDS = 64;
const RECORD_BYTES = REVOKED_AT + 8 * REVOKED_WORDS;

/**
 * The page on which a worker records the batches that it starts and finishes, and the server those that it no
 * longer wants. They must be known without a message: after a crash, or while the socket is not being read.
 * A batch goes by the id of its last call.
 */
export class Progress {
  readonly #page: Window;
  readonly #at: number;

  private constructor(page: Window, at: number) {
    this.#page = page;
    this.#at = at;
  }

  /** The record of the first instance. */
  static in(file: SharedFile): Progress {
    return new Progress(file.window(0, SMALLEST_SLOT_BYTES), 0);
  }

  /** How many instances have room on the page of a file of this size. */
  static capacity(fileBytes: number): number {
    return Math.floor(Math.min(fileBytes, SMALLEST_SLOT_BYTES) / RECORD_BYTES);
  }

  of(instance: number): Progress {
    return new Progress(this.#page, instance * RECORD_BYTES);
  }

  clear(): void {
    this.#page.write(this.#at, Buffer.alloc(RECORD_BYTES));
  }

  get lastStarted(): number {
    return this.#page.getWord(this.#at + STARTED_AT);
  }

  get lastFinished(): number {
    return this.#page.getWord(this.#at + FINISHED_AT);
  }

  revoke(id: number): void {
    this.#page.setWord(this.#at + revokedAt(id), id);
  }

  /** The worker's side. False if the batch is to be skipped. */
  start(id: number): boolean {
    this.#page.setWord(this.#at + STARTED_AT, id);
    return this.#page.getWord(this.#at + revokedAt(id)) !== id;
  }

  finish(id: number): void {
    this.#page.setWord(this.#at + FINISHED_AT, id);
  }
}

function revokedAt(id: number): number {
  return REVOKED_AT + 8 * (id % REVOKED_WORDS);
}
