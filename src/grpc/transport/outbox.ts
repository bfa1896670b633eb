import { Queue } from "../../base/queue.ts";
import { REQUEST_ID_HEADER } from "../../base/request-id.ts";
import type { Client } from "../../flow/client.ts";
import { encodeHeaders, headerTemplate } from "../../http2/hpack.ts";
import { TURN_BYTES } from "../../http2/sender.ts";
import type { Stream } from "../../http2/stream.ts";
import type { Payload } from "../../tensor/payload.ts";
import { OK, type Trailers, trailersOf } from "../status.ts";
import { ACCEPTED_ENCODINGS, type Compression, compress } from "./compression.ts";

const HEADERS = { ":status": "200", "content-type": "application/grpc" };
const HEADER_BLOCKS = {
  identity: headerTemplate(HEADERS, REQUEST_ID_HEADER),
  gzip: headerTemplate({ ...HEADERS, "grpc-encoding": "gzip" }, REQUEST_ID_HEADER),
  deflate: headerTemplate({ ...HEADERS, "grpc-encoding": "deflate" }, REQUEST_ID_HEADER),
};
const OK_BLOCK = encodeHeaders(OK);

const MIN_COMPRESSED_BYTES = 1024;
/** A client has made progress when it has read this much, or all that waited. So a drip cannot pass for it. */
const STEP_BYTES = 1024 * 1024;

/** All of an answer that has no message. A client needs the list of encodings only when its own is refused. */
export function statusBlock(trailers: Trailers, requestId: string): Buffer {
  return encodeHeaders({
    ...HEADERS,
    "grpc-accept-encoding": ACCEPTED_ENCODINGS,
    [REQUEST_ID_HEADER]: requestId,
    ...trailers,
  });
}

interface Outgoing {
  readonly bytes: Payload;
  readonly lease: Disposable | undefined;
}

/** The messages and the status of one call, on their way to its stream. */
export class Outbox {
  /** The call's status, unless it has none yet or was cut off. */
  trailers: Trailers | undefined;
  readonly #stream: Stream;
  readonly #compression: Compression | undefined;
  readonly #client: Client;
  readonly #requestId: string;
  /** Exists while a message is being compressed, and holds those after it. */
  #waiting: Queue<Outgoing> | undefined;
  #hasResponded = false;
  #steps = 0;
  /** What the current step needs, and how much of that has left. */
  #stepBytes = 0;
  #doneBytes = 0;
  /** What the connection had sent when the last step ended. */
  #connectionBytes = 0;

  constructor(stream: Stream, compression: Compression | undefined, client: Client, requestId: string) {
    this.#stream = stream;
    this.#compression = compression;
    this.#client = client;
    this.#requestId = requestId;
  }

  /** Whether a status would have to wait for messages. */
  get hasBacklog(): boolean {
    return this.#stream.unsentBytes > 0 || this.#waiting !== undefined;
  }

  /** While it is the client's turn to read: a number that grows as it does. */
  get progress(): number | undefined {
    return this.#stream.unsentBytes > 0 ? this.#steps : undefined;
  }

  /** The lease guards `message`, and is the outbox's from now on. */
  send(message: Payload, lease: Disposable | undefined): void {
    if (this.trailers || this.#stream.isOver) {
      lease?.[Symbol.dispose]();
      return;
    }
    if (this.#waiting) this.#waiting.push({ bytes: message, lease });
    else if (this.#mustCompress(message)) void this.#compressFrom({ bytes: message, lease });
    else this.#write(message, lease);
    this.#client.queued(message.length);
  }

  /** The status follows the messages. Only the first one counts. */
  finish(trailers: Trailers, last?: Payload, lease?: Disposable): void {
    if (last) this.send(last, lease);
    if (this.trailers || this.#stream.isOver) return;
    this.trailers = trailers;
    if (!this.#waiting) this.#end(trailers);
  }

  sent(bytes: number): void {
    this.#stepBytes ||= Math.min(bytes + this.#stream.unsentBytes, STEP_BYTES);
    this.#doneBytes += bytes;
    if (this.#doneBytes < this.#stepBytes && !this.#hasHadTurn()) return;
    this.#connectionBytes = this.#stream.connectionSentBytes;
    this.#steps += 1;
    this.#client.sent(this.#endStep());
  }

  /** The stream has been cut off, and has dropped this much. */
  abort(droppedBytes: number): void {
    this.trailers = undefined;
    this.#dropWaiting();
    this.#client.queued(-droppedBytes - this.#endStep());
  }

  /** A stream whose own window is open waits only for the others, so their bytes count for its step. */
  #hasHadTurn(): boolean {
    const { hasData, connectionSentBytes } = this.#stream;
    return (
      hasData && this.#doneBytes >= TURN_BYTES && connectionSentBytes - this.#connectionBytes >= STEP_BYTES
    );
  }

  /** A client that has read all that it was sent waits for zlib, and has nothing to make up for. */
  #compressionProgressed(): void {
    if (this.#stream.unsentBytes === 0) this.#client.caughtUp();
  }

  #endStep(): number {
    const bytes = this.#doneBytes;
    this.#stepBytes = this.#doneBytes = 0;
    return bytes;
  }

  #mustCompress(message: Payload): boolean {
    return this.#compression !== undefined && message.length >= MIN_COMPRESSED_BYTES;
  }

  async #compressFrom(first: Outgoing): Promise<void> {
    const waiting = new Queue<Outgoing>();
    this.#waiting = waiting;
    try {
      for (let next: Outgoing | undefined = first; next; next = waiting.shift()) {
        if (!this.#mustCompress(next.bytes)) {
          this.#write(next.bytes, next.lease);
          continue;
        }
        using _lease = next.lease; // zlib reads the message even after a reset.
        const packed = await compress(next.bytes, this.#compression as Compression, () =>
          this.#compressionProgressed(),
        );
        this.#write(packed, undefined);
        this.#client.queued((this.#stream.isOver ? 0 : packed.length) - next.bytes.length);
      }
    } catch (failure) {
      this.trailers = trailersOf(failure);
      this.#dropWaiting();
    }
    this.#waiting = undefined;
    if (this.trailers) this.#end(this.trailers);
  }

  #dropWaiting(): void {
    for (let next = this.#waiting?.shift(); next; next = this.#waiting?.shift()) {
      next.lease?.[Symbol.dispose]();
      this.#client.queued(-next.bytes.length);
    }
  }

  #write(message: Payload, lease: Disposable | undefined): void {
    if (!this.#hasResponded)
      this.#stream.respond(HEADER_BLOCKS[this.#compression?.encoding ?? "identity"], this.#requestId);
    this.#hasResponded = true;
    this.#stream.write(message, lease);
  }

  #end(trailers: Trailers): void {
    if (!this.#hasResponded) this.#stream.end(statusBlock(trailers, this.#requestId));
    else this.#stream.end(trailers === OK ? OK_BLOCK : encodeHeaders(trailers));
  }
}
