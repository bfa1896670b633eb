import type { SharedFile, Window } from "./shared-file.ts";
import { SMALLEST_SLOT_BYTES } from "./tensor-memory.ts";

const STARTED_AT = 0;
const REVOKED_AT = 64;
/** More than the batches that are ever sent ahead. */
const REVOKED_WORDS = 64;

/**
 * The page on which a worker notes the batch that it starts, and the server those that it no longer
 * wants. Both must be known without a message: one after a crash, the other while the socket holds work.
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

  revoke(id: number): void {
    this.#page.setWord(revokedAt(id), id);
  }

  /** The worker's side. False if the batch is to be skipped. */
  start(id: number): boolean {
    this.#page.setWord(STARTED_AT, id);
    return this.#page.getWord(revokedAt(id)) !== id;
  }
}

function revokedAt(id: number): number {
  return REVOKED_AT + 8 * (id % REVOKED_WORDS);
}
