import type { OutgoingHttpHeaders, ServerHttp2Stream } from "node:http2";
import type { AccessRecord } from "../../base/log-access.ts";
import { Queue } from "../../base/queue.ts";
import type { Client } from "../../flow/client.ts";
import { type Payload, Rope, slice } from "../../tensor/payload.ts";
import { type Trailers, trailersOf } from "../status.ts";
import { ACCEPTED_ENCODINGS, type Compression, compress } from "./compression.ts";

const HEADERS: OutgoingHttpHeaders = { ":status": 200, "content-type": "application/grpc" };
const WITH_TRAILERS = { waitForTrailers: true, sendDate: false };
const ALONE = { endStream: true, sendDate: false };

/** A write reports only its end, so its size decides how well a slow reader is told from a stalled one. */
const MAX_WRITE_BYTES = 1024 * 1024;
const MIN_COMPRESSED_BYTES = 1024;

/** Answers a call with a status and no message. */
export function respondWithStatus(stream: ServerHttp2Stream, trailers: Trailers, httpStatus = 200): void {
  if (stream.destroyed || stream.closed) return;
  // A client needs the list only when its encoding is refused, so other answers save the cost of it.
  const headers = { ...HEADERS, ":status": httpStatus, "grpc-accept-encoding": ACCEPTED_ENCODINGS };
  stream.respond({ ...headers, ...trailers }, ALONE);
  stopClientSending(stream);
}

/** The client of a finished call may still be sending, and would keep the stream open. */
function stopClientSending(stream: ServerHttp2Stream): void {
  if (stream.readableEnded) return;
  stream.resume();
  // node:http2 submits trailers in an immediate of its own, which must come first.
  setImmediate(() => stream.close());
}

export interface OutboxOwner {
  readonly client: Client;
  /** Some bytes have left. */
  wrote(): void;
  /** Disposes something once the socket has finished with everything that it was given so far. */
  disposeAfterFlush(held: Disposable): void;
}

interface Outgoing {
  bytes: Payload;
  readonly lease: Disposable | undefined;
  readonly mustCompress: boolean;
  sentBytes: number;
}

/** The messages and the status of one call, on their way out. One write is under way at a time. */
export class Outbox {
  readonly #stream: ServerHttp2Stream;
  readonly #compression: Compression | undefined;
  readonly #owner: OutboxOwner;
  readonly #record: AccessRecord | undefined;
  readonly #queue = new Queue<Outgoing>();
  /** Messages whose last bytes are in the write under way. */
  #leaving: Outgoing[] = [];
  #state: "idle" | "scheduled" | "compressing" | "writing" | "ended" = "idle";
  #trailers: Trailers | undefined;
  #backlogBytes = 0;
  /** Of the write under way. */
  #writeBytes = 0;
  #writes = 0;

  constructor(
    stream: ServerHttp2Stream,
    compression: Compression | undefined,
    owner: OutboxOwner,
    record: AccessRecord | undefined,
  ) {
    this.#stream = stream;
    this.#compression = compression;
    this.#owner = owner;
    this.#record = record;
  }

  get backlogBytes(): number {
    return this.#backlogBytes;
  }

  /** While it is the client's turn to read: a number that grows as it does. */
  get progress(): number | undefined {
    return this.#state === "writing" ? this.#writes : undefined;
  }

  /** Messages sent within a tick share a write. The lease guards `message`, and is the outbox's from now on. */
  send(message: Payload, lease: Disposable | undefined): void {
    this.#add(message, lease);
    if (this.#state !== "idle") return;
    this.#state = "scheduled";
    process.nextTick(() => this.#resume("scheduled"));
  }

  /** The status follows the messages. Only the first one counts. */
  finish(trailers: Trailers, last?: Payload, lease?: Disposable): void {
    if (last) this.#add(last, lease);
    this.#trailers ??= trailers;
    this.#resume("idle");
  }

  /** The stream is gone. Calls `done` once the socket holds none of its bytes. */
  close(done: () => void = () => {}): void {
    const begun = this.#leaving;
    this.#leaving = [];
    this.#state = "ended";
    for (let message = this.#queue.shift(); message; message = this.#queue.shift()) {
      if (message.sentBytes > 0) begun.push(message);
      else this.#drop(message);
    }
    const flushed = (): void => {
      for (const { lease } of begun) lease?.[Symbol.dispose]();
      done();
    };
    // After a reset node:http2 calls a write done while the socket may still be reading part of it.
    if (begun.length > 0) this.#owner.disposeAfterFlush({ [Symbol.dispose]: flushed });
    else done();
  }

  #add(bytes: Payload, lease: Disposable | undefined): void {
    if (this.#trailers || this.#state === "ended") {
      lease?.[Symbol.dispose]();
      return;
    }
    const mustCompress = this.#compression !== undefined && bytes.length >= MIN_COMPRESSED_BYTES;
    this.#queue.push({ bytes, lease, mustCompress, sentBytes: 0 });
    this.#count(bytes.length);
  }

  /** Takes the next step, unless something else has happened since the state was `from`. */
  #resume(from: "idle" | "scheduled" | "compressing" | "writing"): void {
    if (this.#state !== from || this.#stream.destroyed || this.#stream.closed) return;
    const next = this.#queue.first?.item;
    if (next?.mustCompress) void this.#compressFirst();
    else if (next) this.#write();
    else if (this.#trailers) this.#end(this.#trailers);
    else this.#state = "idle";
  }

  async #compressFirst(): Promise<void> {
    this.#state = "compressing";
    // It leaves the queue meanwhile, so that `close` does not release what zlib is reading.
    const plain = this.#queue.shift() as Outgoing;
    try {
      const bytes = await compress(plain.bytes, this.#compression as Compression);
      this.#queue.unshift({ bytes, lease: undefined, mustCompress: false, sentBytes: 0 });
      this.#count(bytes.length);
    } catch (failure) {
      this.close();
      this.#end(trailersOf(failure));
    }
    this.#drop(plain);
    this.#resume("compressing");
  }

  #write(): void {
    const stream = this.#stream;
    this.#state = "writing";
    if (!stream.headersSent) {
      const encoding = this.#compression?.encoding;
      stream.respond(encoding ? { ...HEADERS, "grpc-encoding": encoding } : HEADERS, WITH_TRAILERS);
    }
    const batch = this.#takeBatch();
    const last = batch.pop() as Buffer;
    if (batch.length > 0) stream.cork();
    for (const piece of batch) stream.write(piece);
    stream.write(last, () => this.#written());
    if (batch.length > 0) stream.uncork();
    // Now and not after the write, which spares the status a turn of the event loop.
    if (this.#trailers && this.#queue.size === 0) this.#endWith(this.#trailers);
  }

  #takeBatch(): Buffer[] {
    const batch: Buffer[] = [];
    let room = MAX_WRITE_BYTES;
    for (let next = this.#queue.first?.item; next && !next.mustCompress; next = this.#queue.first?.item) {
      const { bytes, sentBytes } = next;
      const length = Math.min(bytes.length - sentBytes, room);
      const part = length === bytes.length ? bytes : slice(bytes, sentBytes, sentBytes + length);
      if (part instanceof Rope) for (const piece of part.pieces) batch.push(piece);
      else batch.push(part);
      next.sentBytes += length;
      if (next.sentBytes === bytes.length) this.#leaving.push(this.#queue.shift() as Outgoing);
      room -= length;
      if (room === 0) break;
    }
    this.#writeBytes = MAX_WRITE_BYTES - room;
    if (this.#record) this.#record.responseBytes += this.#writeBytes;
    return batch;
  }

  #written(): void {
    if (this.#stream.destroyed || this.#stream.closed) return; // `close` follows.
    this.#writes += 1;
    const bytes = this.#writeBytes;
    for (const { lease } of this.#leaving) lease?.[Symbol.dispose]();
    this.#leaving.length = 0;
    this.#backlogBytes -= bytes;
    this.#resume("writing");
    this.#owner.wrote();
    this.#owner.client.sent(bytes);
  }

  #drop({ bytes, lease }: Outgoing): void {
    lease?.[Symbol.dispose]();
    this.#count(-bytes.length);
  }

  #count(bytes: number): void {
    this.#backlogBytes += bytes;
    this.#owner.client.queued(bytes);
  }

  #end(trailers: Trailers): void {
    const stream = this.#stream;
    this.#state = "ended";
    if (!stream.headersSent) respondWithStatus(stream, trailers);
    else if (!stream.writableEnded) this.#endWith(trailers);
  }

  #endWith(trailers: Trailers): void {
    const stream = this.#stream;
    stream.on("wantTrailers", () => {
      stream.sendTrailers(trailers);
      stopClientSending(stream);
    });
    stream.end();
  }
}
