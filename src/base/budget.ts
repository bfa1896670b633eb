import { unavailable } from "./status.ts";

/** Bounds the bytes of requests that the server holds, from their arrival until they are answered. */
export class ByteBudget {
  readonly limitBytes: number;
  #heldBytes = 0;

  constructor(limitBytes: number) {
    this.limitBytes = limitBytes;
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
  }
}
