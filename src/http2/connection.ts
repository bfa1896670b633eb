import type { Socket } from "node:net";
import { type Clock, type Timer, US_PER_SECOND } from "../base/clock.ts";
import { EMPTY } from "../tensor/payload.ts";
import { FrameReader, type FrameSink } from "./frame-reader.ts";
import { type HeaderList, HeaderListReader } from "./header-list.ts";
import * as limits from "./limits.ts";
import {
  ConnectionError,
  DEFAULT_WINDOW_BYTES,
  ERROR,
  type ErrorCode,
  FLAG,
  FRAME,
  MAX_31_BITS,
  violation,
} from "./protocol.ts";
import { Sender, type SenderListener } from "./sender.ts";
import { applySettings, LARGE_FRAMES, OWN_SETTINGS } from "./settings.ts";
import { heldBytesOf, Stream, type StreamListener, type StreamOwner } from "./stream.ts";
import { StreamTable } from "./stream-table.ts";

/** Closing a socket while the client still writes to it makes the kernel drop the end of our last answer. */
export const LINGER_US = US_PER_SECOND;
/** What the socket has taken may still wait in the kernel. It is given this rate, and at most this long. */
const SLOW_BYTES_PER_SECOND = 256 * 1024;
export const MAX_TRANSIT_US = 10 * US_PER_SECOND;
/** How long a client may take to confirm the first GOAWAY. */
export const GOAWAY_WAIT_US = 20 * US_PER_SECOND;
/** A client may answer what it gets with a ping, new settings, and an update of each window. */
const OVERHEAD_PER_ANSWER = 4;

export interface ConnectionListener {
  accept(stream: Stream): StreamListener;
  pinged(): void;
  /** The connection is about to close, for a ConnectionError or for a fault of the server. */
  failed(error: unknown): void;
  /** Called once, after the last stream's `closed`. */
  closed(): void;
}

/** The server's side of HTTP/2 on one socket. It owns the socket and the streams. */
export class Http2Connection implements FrameSink, StreamOwner, SenderListener {
  readonly sender: Sender;
  readonly streams = new StreamTable();
  /** When a stream last sent something or was reset. */
  lastActiveUs = Number.NEGATIVE_INFINITY;
  readonly #socket: Socket;
  readonly #clock: Clock;
  readonly #listener: ConnectionListener;
  readonly #reader = new FrameReader(this);
  readonly #headerLists = new HeaderListReader();
  /** "leaving" lies between the two GOAWAY frames, and "draining" after the second. */
  #state: "open" | "leaving" | "draining" | "ended" = "open";
  #lastAcceptedId = 0;
  /** Frames for streams up to this one may have crossed a reset of ours, and are no fault. */
  #lastResetId = 0;
  /** For the second GOAWAY, and later for the linger. */
  #timer: Timer | undefined;
  readonly #pings = new Map<number, () => void>();
  #lastPing = 0;
  /** When a slow client will have got all answers so far. */
  #deliveredUs = Number.NEGATIVE_INFINITY;
  #usedWindowBytes = 0;
  #heldBytes = 0;
  #framesInTurn = 0;
  #isReading = true;
  #overhead = 0;
  #overheadUs = 0;
  #lastAwaited: unknown;

  constructor(socket: Socket, clock: Clock, listener: ConnectionListener) {
    this.#socket = socket;
    this.#clock = clock;
    this.#listener = listener;
    this.sender = new Sender(socket, this);
    this.sender.control(FRAME.SETTINGS, 0, 0, [], OWN_SETTINGS);
    this.sender.control(FRAME.WINDOW_UPDATE, 0, 0, [limits.CONNECTION_WINDOW_BYTES - DEFAULT_WINDOW_BYTES]);
    socket.setNoDelay(true);
    socket.on("data", (chunk: Buffer) => this.#read(chunk));
    socket.on("error", () => socket.destroy());
    socket.on("end", () => socket.destroy());
    socket.on("finish", () =>
      this.#linger(Math.max(this.lastActiveUs + LINGER_US, this.#deliveredUs) - clock.nowUs()),
    );
    socket.on("close", () => this.#closed());
  }

  sendPing(answered: () => void): void {
    this.#pings.set(++this.#lastPing, answered);
    this.sender.control(FRAME.PING, 0, 0, [0, this.#lastPing]);
  }

  /**
   * Asks the client to open no more streams, and still accepts those that are on their way (RFC 9113, 6.8).
   * Two pings tell when they have come, since clients let an acknowledgement overtake frames that they have queued.
   */
  goAway(): void {
    if (this.#state !== "open") return;
    this.#state = "leaving";
    this.sender.control(FRAME.GOAWAY, 0, 0, [MAX_31_BITS, ERROR.NONE]);
    this.#timer = this.#clock.after(GOAWAY_WAIT_US, () => this.refuseStreams());
    this.sendPing(() => this.sendPing(() => this.refuseStreams()));
  }

  /** Sends the last GOAWAY. The connection closes once its open streams have. */
  refuseStreams(code: ErrorCode = ERROR.NONE, why = ""): void {
    if (this.#state === "draining" || this.#state === "ended") return;
    this.#state = "draining";
    this.#sendLastGoAway(code, why);
    this.#endIfDrained();
  }

  /** Whether the client has owed the same thing since the last call: its preface, a header block, or a read. */
  isStalled(): boolean {
    const reader = this.#reader;
    const awaited = this.sender.progress ?? (reader.hasBegun ? reader.openBlock : reader);
    const isStalled = awaited !== undefined && awaited === this.#lastAwaited;
    this.#lastAwaited = awaited;
    return isStalled;
  }

  // What the reader finds.

  data(id: number, piece: Buffer, windowBytes: number, endsStream: boolean): void {
    const stream = this.streams.find(id);
    this.#framesInTurn += 1;
    if (piece.length === 0 && !(stream && endsStream)) this.#countOverhead();
    this.#countData(windowBytes);
    if (stream) this.#receive(stream, piece, windowBytes, endsStream);
    else if (id > this.#lastResetId) this.#sendReset(id, ERROR.STREAM_CLOSED);
  }

  headers(id: number, bytes: Buffer, start: number, end: number, endsStream: boolean): void {
    const list = this.#headerLists.read(bytes, start, end);
    this.#framesInTurn += 1;
    if (list.isTooLarge) this.#countOverhead((end - start) / 1024);
    if (id > this.streams.lastId && id % 2 === 1) {
      this.#open(id, list, endsStream);
      return;
    }
    const stream = this.streams.find(id);
    if (!stream && id > this.#lastResetId) throw violation(`stream ${id} is closed`);
    if (stream?.isReceiving && !(endsStream && list.isTrailers)) stream.reset(ERROR.PROTOCOL);
    else stream?.receive(EMPTY, 0, true);
    this.#countOverhead();
  }

  reset(id: number): void {
    const stream = this.streams.find(id);
    if (stream) this.lastActiveUs = this.#clock.nowUs();
    stream?.reset();
    this.#countOverhead();
  }

  settings(entries: Buffer): void {
    const before = this.sender.streamWindowBytes;
    applySettings(entries, this.sender);
    const streams = this.sender.streamWindowBytes > before ? this.streams.all() : [];
    this.#countOverhead(1 + entries.length / 1024 + streams.length / 4);
    if (!streams.every((stream) => stream.addCredit(0))) throw windowTooLarge();
    this.sender.control(FRAME.SETTINGS, FLAG.ACK, 0, []);
  }

  ping(payload: Buffer, isAck: boolean): void {
    this.#countOverhead();
    if (isAck) {
      const number = payload.readUInt32BE(4);
      const answered = this.#pings.get(number);
      this.#pings.delete(number);
      answered?.();
    } else {
      this.sender.control(FRAME.PING, FLAG.ACK, 0, [], payload);
      this.#listener.pinged();
    }
  }

  windowUpdate(id: number, bytes: number): void {
    const { sender } = this;
    this.#countOverhead();
    if (id === 0) {
      if (bytes === 0) throw violation("a window cannot grow by nothing");
      sender.windowBytes += bytes;
      if (sender.windowBytes > MAX_31_BITS) throw windowTooLarge();
      if (sender.windowBytes === bytes) sender.schedule();
      return;
    }
    const stream = this.streams.find(id);
    if (bytes === 0) stream?.reset(ERROR.PROTOCOL);
    else if (stream && !stream.addCredit(bytes)) stream.reset(ERROR.FLOW_CONTROL);
  }

  ignored(): void {
    this.#countOverhead();
  }

  // For the streams and the sender.

  hold(bytes: number): boolean {
    this.#heldBytes += bytes;
    return this.#heldBytes <= limits.MAX_HELD_BYTES;
  }

  forget(stream: Stream, code: ErrorCode | undefined): void {
    this.streams.delete(stream);
    if (code !== undefined) this.#sendReset(stream.id, code);
    this.#endIfDrained();
  }

  turnEnded(): void {
    this.#framesInTurn = 0;
    this.#updateReading();
  }

  wrote(streams: number, bytes: number): void {
    if (!this.#isReading) this.sender.schedule();
    if (streams === 0) return;
    const nowUs = this.#clock.nowUs();
    this.lastActiveUs = nowUs;
    const transitUs =
      Math.max(this.#deliveredUs - nowUs, 0) + (bytes / SLOW_BYTES_PER_SECOND) * US_PER_SECOND;
    this.#deliveredUs = nowUs + Math.min(transitUs, MAX_TRANSIT_US);
    // It may go below zero, since the client answers only when the bytes reach it.
    const earned = streams * OVERHEAD_PER_ANSWER + bytes / 1024;
    this.#overhead = Math.max(this.#overhead - earned, -limits.OVERHEAD_BURST);
  }

  #read(chunk: Buffer): void {
    if (this.#state === "ended") return;
    try {
      this.#reader.push(chunk);
      this.#updateReading();
    } catch (error) {
      this.#fail(error);
    }
  }

  #updateReading(): void {
    if (this.#state === "ended") return;
    const isBackedUp = this.sender.writer.bytes > limits.MAX_UNSENT_CONTROL_BYTES;
    const reading = this.#framesInTurn < limits.FRAMES_PER_TURN && !isBackedUp;
    if (reading === this.#isReading) return;
    this.#isReading = reading;
    if (reading) this.#socket.resume();
    else this.#socket.pause();
    this.sender.schedule();
  }

  #open(id: number, list: HeaderList, endsStream: boolean): void {
    this.streams.lastId = id;
    const isOpen = this.#state === "open" || this.#state === "leaving";
    const fits = this.#heldBytes + heldBytesOf(list) <= limits.MAX_HELD_BYTES;
    if (!list.isRequest || !isOpen || !fits || this.streams.size >= limits.MAX_STREAMS) {
      this.#sendReset(id, list.isRequest ? ERROR.REFUSED_STREAM : ERROR.PROTOCOL);
      this.#countOverhead();
      return;
    }
    this.#lastAcceptedId = id;
    this.#heldBytes += heldBytesOf(list);
    const stream = new Stream(id, list, this);
    stream.listener = this.#listener.accept(stream);
    this.streams.add(stream);
    if (endsStream) this.#receive(stream, EMPTY, 0, true);
  }

  #receive(stream: Stream, piece: Buffer, windowBytes: number, isLast: boolean): void {
    stream.receive(piece, windowBytes, isLast);
    // A client can provoke a reset as cheaply as it can send one.
    if (stream.isOver) this.#countOverhead();
  }

  #countData(windowBytes: number): void {
    this.#usedWindowBytes += windowBytes;
    if (this.#usedWindowBytes < limits.LARGE_FRAMES_AFTER_BYTES) return;
    if (this.#reader.maxFrameBytes < limits.MAX_FRAME_BYTES) {
      this.#reader.maxFrameBytes = limits.MAX_FRAME_BYTES;
      this.sender.control(FRAME.SETTINGS, 0, 0, [], LARGE_FRAMES);
    }
    if (this.#usedWindowBytes < limits.CONNECTION_WINDOW_BYTES / 4) return;
    this.sender.control(FRAME.WINDOW_UPDATE, 0, 0, [this.#usedWindowBytes]);
    this.#usedWindowBytes = 0;
  }

  #sendReset(id: number, code: ErrorCode): void {
    this.#lastResetId = Math.max(this.#lastResetId, id);
    this.sender.control(FRAME.RST_STREAM, 0, id, [code]);
  }

  /** Past one burst the client is sent away, which fails no call. Past two it is cut off. */
  #countOverhead(frames = 1): void {
    this.#framesInTurn += frames;
    this.#overhead += frames;
    if (this.#overhead <= 0) return;
    const nowUs = this.#clock.nowUs();
    const forgiven = ((nowUs - this.#overheadUs) / US_PER_SECOND) * limits.OVERHEAD_PER_SECOND;
    this.#overhead = Math.max(this.#overhead - forgiven, frames);
    this.#overheadUs = nowUs;
    if (this.#overhead > 2 * limits.OVERHEAD_BURST) {
      throw new ConnectionError(ERROR.ENHANCE_YOUR_CALM, "too many frames that carry no request");
    }
    if (this.#overhead > limits.OVERHEAD_BURST) this.goAway();
  }

  #sendLastGoAway(code: ErrorCode, why: string): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    this.sender.control(FRAME.GOAWAY, 0, 0, [this.#lastAcceptedId, code], Buffer.from(why));
  }

  #endIfDrained(): void {
    if (this.#state !== "draining" || this.streams.size > 0) return;
    this.#state = "ended";
    this.#socket.resume(); // To see the client hang up.
    this.sender.end();
  }

  #fail(error: unknown): void {
    this.#listener.failed(error);
    this.#reader.openBlock = undefined; // The connection lingers, and a client can reconnect at once.
    if (error instanceof ConnectionError) this.#sendLastGoAway(error.code, error.message);
    else this.#sendLastGoAway(ERROR.INTERNAL, "");
    this.#abortStreams();
    this.#socket.pause();
    this.sender.end();
    this.#linger(LINGER_US);
  }

  #linger(us: number): void {
    if (this.#timer || this.#socket.destroyed) return;
    if (us > 0) this.#timer = this.#clock.after(us, () => this.#socket.destroy());
    else this.#socket.destroy();
  }

  /** Newest first, so that none gets an instance that an older one frees, only to be cancelled. */
  #abortStreams(): void {
    this.#state = "ended";
    for (const stream of this.streams.all().reverse()) stream.reset();
  }

  #closed(): void {
    this.#timer?.cancel();
    this.#abortStreams();
    this.sender.closed();
    this.#listener.closed();
  }
}

function windowTooLarge(): ConnectionError {
  return new ConnectionError(ERROR.FLOW_CONTROL, "a window has grown to 2 GiB");
}
