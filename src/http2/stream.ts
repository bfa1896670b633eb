import type { QueueNode } from "../base/queue.ts";
import type { Payload } from "../tensor/payload.ts";
import type { FrameWriter } from "./frame-writer.ts";
import type { HeaderList, Headers } from "./header-list.ts";
import { MAX_HEADER_LIST_BYTES, STREAM_WINDOW_BYTES } from "./limits.ts";
import { keepPiece } from "./pieces.ts";
import { ERROR, type ErrorCode, FLAG, FRAME, MAX_31_BITS } from "./protocol.ts";
import { SendBuffer } from "./send-buffer.ts";
import type { Sender, Source } from "./sender.ts";

/** What serves one stream. No method may throw. */
export interface StreamListener {
  data(piece: Buffer): void;
  /** The request is whole. */
  ended(): void;
  /** The socket has taken this much data. */
  sent(bytes: number): void;
  /** A reset by either side, or the end of the connection, has cut it off and freed this much unsent data. */
  aborted(droppedBytes: number): void;
  /** Called once, last. The socket holds none of its bytes, and every lease has gone back. */
  closed(): void;
}

/** The connection, as a stream sees it. */
export interface StreamOwner {
  readonly sender: Sender;
  /** Counts bytes that a stream keeps, or has let go. False if the connection holds too much. */
  hold(bytes: number): boolean;
  /** The stream takes no more frames. With a code, the client is sent a reset. */
  forget(stream: Stream, code: ErrorCode | undefined): void;
}

/** One request and its response. */
export class Stream implements Source {
  readonly id: number;
  readonly headers: Headers;
  /** Then `headers` has only the first ones. */
  readonly headersAreTooLarge: boolean;
  /** Set by the connection, before anything happens. */
  listener!: StreamListener;
  node: QueueNode<Source> | undefined;
  isInWrite = false;
  readonly #owner: StreamOwner;
  /** It has been reset, or its last frame has been written. */
  #isOver = false;
  #heldBytes: number;

  /** What content-length still promises. */
  #expectedBytes: number | undefined;
  /** Of the client's window: what it has used, and has not been given back. */
  #usedBytes = 0;
  #request: "open" | "arrived" | "reported" = "open";
  #isPaused = false;
  #isDelivering = false;
  /** What came during a pause. */
  #unread: Buffer[] | undefined;

  readonly #unsent = new SendBuffer();
  /** Our window, less the client's setting for it, which may change. */
  #creditBytes = 0;
  #head: Buffer | undefined;
  #lastValue: string | undefined;
  #isEnding = false;
  #trailers: Buffer | undefined;

  /** The owner has been asked to hold `heldBytesOf(list)`. */
  constructor(id: number, list: HeaderList, owner: StreamOwner) {
    this.id = id;
    this.headers = list.headers;
    this.headersAreTooLarge = list.isTooLarge;
    this.#owner = owner;
    this.#heldBytes = heldBytesOf(list);
    this.#expectedBytes = list.contentBytes;
  }

  get isOver(): boolean {
    return this.#isOver;
  }

  get unsentBytes(): number {
    return this.#unsent.waitingBytes + this.#unsent.writingBytes;
  }

  /** Of all streams on its connection. */
  get connectionSentBytes(): number {
    return this.#owner.sender.sentBytes;
  }

  /** Sends the response's headers, as `encodeHeaders` made them, or `headerTemplate` if there is a `lastValue`. */
  respond(block: Buffer, lastValue?: string): void {
    this.#lastValue = lastValue;
    this.#head = block;
    this.#wake();
  }

  /** The lease guards `data`, which is not empty. It goes back once the socket has finished with it. */
  write(data: Payload, lease: Disposable | undefined): void {
    if (this.#isOver || this.#isEnding) {
      lease?.[Symbol.dispose]();
      return;
    }
    this.#unsent.add(data, lease);
    this.#wake();
  }

  /** Ends the response after its data. Without `respond`, the trailers are all of it. */
  end(trailers?: Buffer): void {
    if (this.#isEnding) return;
    this.#isEnding = true;
    this.#trailers = trailers;
    this.#wake();
  }

  /** Cuts the stream off and frees its unsent data. Without a code, the client is told nothing. */
  reset(code?: ErrorCode): void {
    if (this.#isOver) return;
    this.#leave(code);
    const { isInWrite } = this;
    this.listener.aborted(this.#unsent.drop());
    if (!isInWrite) this.listener.closed();
  }

  /** While paused, the client can send only the rest of its window. */
  setPaused(paused: boolean): void {
    if (paused === this.#isPaused) return;
    this.#isPaused = paused;
    this.#deliver();
  }

  // The rest is for the connection and its sender.

  get isReceiving(): boolean {
    return this.#request === "open";
  }

  receive(piece: Buffer, windowBytes: number, isLast: boolean): void {
    const fault = this.#count(piece.length, windowBytes, isLast);
    if (fault !== undefined) {
      this.reset(fault);
      return;
    }
    if (piece.length > 0 && this.#isPaused) {
      this.#unread ??= [];
      keepPiece(this.#unread, piece);
    } else if (piece.length > 0) {
      this.listener.data(piece);
    }
    this.#deliver();
  }

  /** False if the window has grown beyond what HTTP/2 allows. */
  addCredit(bytes: number): boolean {
    this.#creditBytes += bytes;
    if (this.hasData) this.#wake();
    return this.#windowBytes <= MAX_31_BITS;
  }

  get hasData(): boolean {
    return this.#unsent.waitingBytes > 0 && this.#windowBytes > 0;
  }

  frame(writer: FrameWriter, maxBytes: number): number {
    const unsent = this.#unsent;
    const { maxFrameBytes } = this.#owner.sender;
    if (this.#head) writer.headers(this.id, this.#head, false, this.#lastValue);
    this.#head = undefined;
    const bytes = Math.max(Math.min(unsent.waitingBytes, this.#windowBytes, maxBytes), 0);
    this.#creditBytes -= bytes;
    for (let left = bytes; left > 0; left -= maxFrameBytes) {
      const length = Math.min(left, maxFrameBytes);
      writer.begin(FRAME.DATA, 0, this.id, length);
      unsent.moveTo(writer, length);
    }
    if (!this.#isEnding || unsent.waitingBytes > 0) return bytes;
    if (this.#trailers) writer.headers(this.id, this.#trailers, true);
    else writer.begin(FRAME.DATA, FLAG.END_STREAM, this.id, 0);
    // A client that is still sending would keep the stream open.
    this.#leave(this.#request === "open" ? ERROR.NONE : undefined);
    return bytes;
  }

  written(delivered: boolean): void {
    const bytes = this.#unsent.written();
    if (delivered && bytes > 0) this.listener.sent(bytes);
    // Only now, so that a reset from inside `sent` leaves the closing to this.
    this.isInWrite = false;
    if (this.#isOver) this.listener.closed();
  }

  get #windowBytes(): number {
    return this.#owner.sender.streamWindowBytes + this.#creditBytes;
  }

  #wake(): void {
    if (!this.#isOver) this.#owner.sender.wake(this);
  }

  /** Returns the reason to reset the stream, if there is one. */
  #count(bytes: number, windowBytes: number, isLast: boolean): ErrorCode | undefined {
    if (this.#request !== "open") return ERROR.STREAM_CLOSED;
    if (isLast) this.#request = "arrived";
    this.#usedBytes += windowBytes;
    if (this.#usedBytes > STREAM_WINDOW_BYTES) return ERROR.FLOW_CONTROL;
    if (this.#expectedBytes !== undefined) {
      this.#expectedBytes -= bytes;
      if (isLast ? this.#expectedBytes !== 0 : this.#expectedBytes < 0) return ERROR.PROTOCOL;
    }
    if (!this.#isPaused || bytes === 0) return undefined;
    return this.#hold(bytes) ? undefined : ERROR.ENHANCE_YOUR_CALM;
  }

  #hold(bytes: number): boolean {
    this.#heldBytes += bytes;
    return this.#owner.hold(bytes);
  }

  /** The listener may pause, resume or reset the stream from inside `data`. */
  #deliver(): void {
    if (this.#isDelivering) return;
    this.#isDelivering = true;
    while (!this.#isPaused && this.#unread?.length) {
      const piece = this.#unread.shift() as Buffer;
      this.#hold(-piece.length);
      this.listener.data(piece);
    }
    this.#isDelivering = false;
    if (this.#isPaused || this.#isOver) return;
    if (this.#request === "arrived") {
      this.#request = "reported";
      this.listener.ended();
    } else if (this.#request === "open" && this.#usedBytes >= STREAM_WINDOW_BYTES / 4) {
      this.#owner.sender.control(FRAME.WINDOW_UPDATE, 0, this.id, [this.#usedBytes]);
      this.#usedBytes = 0;
    }
  }

  #leave(code: ErrorCode | undefined): void {
    this.#isOver = true;
    this.#unread = undefined;
    this.#hold(-this.#heldBytes);
    this.#owner.sender.remove(this);
    this.#owner.forget(this, code);
  }
}

export function heldBytesOf({ bytes }: HeaderList): number {
  return Math.min(bytes, MAX_HEADER_LIST_BYTES);
}
