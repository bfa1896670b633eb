import type { Socket } from "node:net";
import { Queue, type QueueNode } from "../base/queue.ts";
import { FrameWriter } from "./frame-writer.ts";
import { DEFAULT_FRAME_BYTES, DEFAULT_WINDOW_BYTES } from "./protocol.ts";

/** A write cannot be taken back and reports only its end, so it is also the unit of a reader's progress. */
const MAX_WRITE_BYTES = 1024 * 1024;
/** What a stream may send before the next one's turn. */
export const TURN_BYTES = 64 * 1024;

/** A stream, as the sender sees it. */
export interface Source {
  /** The sender's: its place in a queue, and whether it has frames in the write under way. */
  node: QueueNode<Source> | undefined;
  isInWrite: boolean;
  /** Whether it has data that its own window lets it send. */
  readonly hasData: boolean;
  /** Writes its next frames, with at most this much data. Returns how much. */
  frame(writer: FrameWriter, maxBytes: number): number;
  /** The socket has finished with its frames. */
  written(delivered: boolean): void;
}

export interface SenderListener {
  /** Once in each turn of the event loop for which `schedule` was called, before the write. */
  turnEnded(): void;
  /** The socket has taken a write. */
  wrote(streams: number, bytes: number): void;
}

/**
 * Owns the writing side of a socket. What all streams send in one turn of the event loop leaves in one write,
 * and one write is under way at a time. Data is framed only then, so until then a stream can take it back.
 */
export class Sender {
  /** The client's settings. */
  maxFrameBytes = DEFAULT_FRAME_BYTES;
  streamWindowBytes = DEFAULT_WINDOW_BYTES;
  /** What the connection may still send. Call `schedule` after raising it. */
  windowBytes = DEFAULT_WINDOW_BYTES;
  /** All that the socket has taken. */
  sentBytes = 0;
  readonly writer = new FrameWriter();
  readonly #socket: Socket;
  readonly #listener: SenderListener;
  readonly #ready = new Queue<Source>();
  /** They wait for the connection's window. */
  readonly #blocked = new Queue<Source>();
  #inWrite: Source[] = [];
  #writeBytes = 0;
  #isScheduled = false;
  #isEnding = false;
  #isHeld = false;

  constructor(socket: Socket, listener: SenderListener) {
    this.#socket = socket;
    this.#listener = listener;
  }

  /** While a write is under way, a number that no other has. */
  get progress(): number | undefined {
    return this.#writeBytes > 0 ? this.sentBytes : undefined;
  }

  /** Sends a frame that no window holds back: some 32-bit numbers, and then some bytes. */
  control(type: number, flags: number, id: number, numbers: readonly number[], rest?: Buffer): void {
    if (this.#isEnding) return;
    this.writer.begin(type, flags, id, 4 * numbers.length + (rest?.length ?? 0));
    for (const number of numbers) this.writer.int32(number);
    if (rest) this.writer.append(rest);
    this.schedule();
  }

  /** The stream has something to send. */
  wake(source: Source): void {
    source.node ??= this.#ready.push(source);
    this.schedule();
  }

  remove(source: Source): void {
    if (source.node && !this.#ready.remove(source.node)) this.#blocked.remove(source.node);
    source.node = undefined;
  }

  /** While held, streams send nothing. Other frames still leave. */
  setHeld(held: boolean): void {
    this.#isHeld = held;
    this.schedule();
  }

  schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(this.#flush);
  }

  /** Ends the socket after the frames that it has been given. */
  end(): void {
    this.#isEnding = true;
    this.schedule();
  }

  /** The socket has closed, and so holds no bytes. */
  closed(): void {
    this.#isEnding = true;
    this.#endWrite(false);
  }

  readonly #flush = (): void => {
    const socket = this.#socket;
    this.#isScheduled = false;
    if (!socket.writable) return;
    this.#listener.turnEnded();
    if (this.#writeBytes > 0) return;
    if (!this.#isHeld) this.#frameStreams();
    this.#writeBytes = this.writer.bytes;
    if (this.#writeBytes === 0) {
      if (this.#isEnding) socket.end();
      return;
    }
    const pieces = this.writer.take();
    const last = pieces.pop() as Buffer;
    if (pieces.length > 0) socket.cork();
    for (const piece of pieces) socket.write(piece);
    socket.write(last, this.#written);
    if (pieces.length > 0) socket.uncork();
  };

  #frameStreams(): void {
    const { writer } = this;
    while (writer.bytes < MAX_WRITE_BYTES) {
      const source = (this.windowBytes > 0 && this.#blocked.shift()) || this.#ready.shift();
      if (!source) return;
      source.node = undefined;
      const before = writer.bytes;
      const turnBytes = this.#ready.size + this.#blocked.size > 0 ? TURN_BYTES : MAX_WRITE_BYTES;
      this.windowBytes -= source.frame(writer, Math.min(turnBytes, this.windowBytes));
      if (writer.bytes > before && !source.isInWrite) {
        source.isInWrite = true;
        this.#inWrite.push(source);
      }
      if (source.hasData) source.node = (this.windowBytes > 0 ? this.#ready : this.#blocked).push(source);
    }
  }

  readonly #written = (failure?: Error | null): void => {
    if (failure || this.#socket.destroyed) return; // `closed` follows.
    this.sentBytes += this.#writeBytes;
    this.writer.written();
    this.#listener.wrote(this.#inWrite.length, this.#writeBytes);
    this.#endWrite(true);
    const canSend = this.#ready.size > 0 || (this.#blocked.size > 0 && this.windowBytes > 0);
    if (canSend || this.writer.bytes > 0 || this.#isEnding) this.schedule();
  };

  #endWrite(delivered: boolean): void {
    const sources = this.#inWrite;
    this.#inWrite = [];
    this.#writeBytes = 0;
    for (const source of sources) source.written(delivered);
  }
}
