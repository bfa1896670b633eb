import { unavailable } from "./status.ts";

export interface BudgetListener {
  released(bytes: number, heldBytes: number): void;
}

/** Bounds the bytes of requests that the server holds, from their arrival until they are answered. */
export class ByteBudget {
  readonly limitBytes: number;
  readonly #listener: BudgetListener | undefined;
  #heldBytes = 0;

  constructor(limitBytes: number, listener?: BudgetListener) {
    this.limitBytes = limitBytes;
    this.#listener = listener;
  }

  get heldBytes(): number {
    return this.#heldBytes;
  }

  /** Throws UNAVAILABLE if there is no room. The caller gives back exactly what it took. */
  take(bytes: number): void {
    if (this.#heldBytes + bytes > this.limitBytes) {
      throw unavailable(
        `the server already holds ${this.#heldBytes} bytes of requests, and its limit is ${this.limitBytes}. ` +
          "Retry later, or raise --max-queued-bytes.",
      );
    }
    this.#heldBytes += bytes;
  }

  giveBack(bytes: number): void {
    this.#heldBytes -= bytes;
    this.#listener?.released(bytes, this.#heldBytes);
  }
}
