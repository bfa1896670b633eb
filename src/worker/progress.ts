import type { SharedFile, Window } from "./shared-file.ts";
import { SMALLEST_SLOT_BYTES } from "./tensor-memory.ts";

const STARTED_AT = 0;
const FINISHED_AT = 8;
const REVOKED_AT = 64;
/** More than the batches that are ever sent ahead. */
const REVOKED_WORDS = 64;

/**
 * The page on which a worker records the batches that it starts and finishes, and the server those that it no
 * longer wants. They must be known without a message: after a crash, or while the socket is not being read.
 * A batch goes by the id of its last call.
 */
export class Progress {
  readonly #page: Window;

  constructor(file: SharedFile) {
    this.#page = file.window(0, SMALLEST_SLOT_BYTES);
  }

  get lastStarted(): number {
    return this.#page.getWord(STARTED_AT);
  }

  get lastFinished(): number {
    return this.#page.getWord(FINISHED_AT);
  }

  revoke(id: number): void {
    this.#page.setWord(revokedAt(id), id);
  }

  /** The worker's side. False if the batch is to be skipped. */
  start(id: number): boolean {
    this.#page.setWord(STARTED_AT, id);
    return this.#page.getWord(revokedAt(id)) !== id;
  }

  finish(id: number): void {
    this.#page.setWord(FINISHED_AT, id);
  }
}

function revokedAt(id: number): number {
  return REVOKED_AT + 8 * (id % REVOKED_WORDS);
}
