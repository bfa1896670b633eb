import { type Payload, Rope } from "../tensor/payload.ts";
import type { FrameWriter } from "./frame-writer.ts";

interface Entry {
  readonly payload: Payload;
  readonly lease: Disposable | undefined;
  next: Entry | undefined;
}

/** A stream's data until the socket has finished with it. It owns the leases that guard that data. */
export class SendBuffer {
  /** Not yet in a frame. */
  waitingBytes = 0;
  /** In the write under way. */
  writingBytes = 0;
  #first: Entry | undefined;
  #last: Entry | undefined;
  /** Where the waiting bytes begin: the entry, how much of it has gone, and the same by its pieces. */
  #current: Entry | undefined;
  #takenBytes = 0;
  #piece = 0;
  #at = 0;

  add(payload: Payload, lease: Disposable | undefined): void {
    const entry = { payload, lease, next: undefined };
    if (this.#last) this.#last.next = entry;
    this.#last = entry;
    this.#first ??= entry;
    this.#current ??= entry;
    this.waitingBytes += payload.length;
  }

  moveTo(writer: FrameWriter, bytes: number): void {
    this.waitingBytes -= bytes;
    this.writingBytes += bytes;
    for (let left = bytes; left > 0; ) {
      const { payload, next } = this.#current as Entry;
      const piece = payload instanceof Rope ? (payload.pieces[this.#piece] as Buffer) : payload;
      const length = Math.min(left, piece.length - this.#at);
      writer.append(length === piece.length ? piece : piece.subarray(this.#at, this.#at + length));
      left -= length;
      this.#at += length;
      this.#takenBytes += length;
      if (this.#takenBytes === payload.length) {
        this.#current = next;
        this.#takenBytes = this.#piece = this.#at = 0;
      } else if (this.#at === piece.length) {
        this.#piece += 1;
        this.#at = 0;
      }
    }
  }

  /** The write has ended. Returns how many of its bytes came from here. */
  written(): number {
    for (; this.#first && this.#first !== this.#current; this.#first = this.#first.next) {
      this.#first.lease?.[Symbol.dispose]();
    }
    if (!this.#first) this.#last = undefined;
    const bytes = this.writingBytes;
    this.writingBytes = 0;
    return bytes;
  }

  /**
   * Gives up what waits, and returns how many bytes that frees. The rest of a payload that the socket is
   * reading stays in memory until `written`, and is not counted.
   */
  drop(): number {
    if (!this.#current) return 0;
    const begun = this.writingBytes > 0 && this.#takenBytes > 0 ? this.#current : undefined;
    const bytes = this.waitingBytes - (begun ? begun.payload.length - this.#takenBytes : 0);
    const firstDropped = begun ? begun.next : this.#current;
    for (let entry = firstDropped; entry; entry = entry.next) entry.lease?.[Symbol.dispose]();
    if (this.#first === firstDropped) this.#first = undefined;
    for (let entry = this.#first; entry; entry = entry.next)
      if (entry.next === firstDropped) entry.next = undefined;
    this.#current = this.#last = undefined;
    this.waitingBytes = 0;
    return bytes;
  }
}
