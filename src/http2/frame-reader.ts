import { EMPTY } from "../tensor/payload.ts";
import { MAX_HEADER_BLOCK_BYTES } from "./limits.ts";
import { keepPiece } from "./pieces.ts";
import {
  ConnectionError,
  DEFAULT_FRAME_BYTES,
  ERROR,
  FLAG,
  FRAME,
  FRAME_HEADER_BYTES,
  MAX_31_BITS,
  PREFACE,
  violation,
} from "./protocol.ts";

/** Gets frames that are well formed. Any method may throw a ConnectionError. */
export interface FrameSink {
  /** A frame, or as much of it as has arrived. `windowBytes` includes its padding. */
  data(id: number, piece: Buffer, windowBytes: number, endsStream: boolean): void;
  /** A whole header block. */
  headers(id: number, bytes: Buffer, start: number, end: number, endsStream: boolean): void;
  reset(id: number): void;
  /** Six bytes for each. */
  settings(entries: Buffer): void;
  ping(payload: Buffer, isAck: boolean): void;
  windowUpdate(id: number, bytes: number): void;
  /** A frame that asks for nothing, or only continues a header block. */
  ignored(): void;
}

interface OpenBlock {
  readonly id: number;
  readonly endsStream: boolean;
  readonly pieces: Buffer[];
  bytes: number;
}

/** Cuts what a client sends into frames. Data is passed on as it arrives, as views. */
export class FrameReader {
  maxFrameBytes = DEFAULT_FRAME_BYTES;
  /** False until the client's preface and first SETTINGS have come. */
  hasBegun = false;
  /** A header block that CONTINUATION frames must finish. */
  openBlock: OpenBlock | undefined;
  readonly #sink: FrameSink;
  #prefaceRead = 0;
  /** A frame's header that is split between reads. */
  readonly #header = Buffer.alloc(FRAME_HEADER_BYTES);
  #headerRead = 0;
  #type = 0;
  #flags = 0;
  #id = 0;
  /** Of the frame's payload. */
  #missing = 0;
  #pieces: Buffer[] = [];

  constructor(sink: FrameSink) {
    this.#sink = sink;
  }

  /** Throws a ConnectionError, after which it must get nothing more. */
  push(chunk: Buffer): void {
    let at = 0;
    while (this.#prefaceRead < PREFACE.length && at < chunk.length) {
      if (chunk[at++] !== PREFACE[this.#prefaceRead++]) throw violation("the client does not speak HTTP/2");
    }
    while (at < chunk.length) {
      if (this.#missing > 0) {
        at = this.#readPayload(chunk, at);
      } else if (this.#headerRead === 0 && at + FRAME_HEADER_BYTES <= chunk.length) {
        this.#begin(chunk, at);
        at += FRAME_HEADER_BYTES;
      } else {
        this.#header[this.#headerRead] = chunk[at++] as number;
        this.#headerRead = (this.#headerRead + 1) % FRAME_HEADER_BYTES;
        if (this.#headerRead === 0) this.#begin(this.#header, 0);
      }
    }
  }

  #begin(bytes: Buffer, at: number): void {
    const first = int32At(bytes, at);
    this.#missing = first >>> 8;
    this.#type = first & 0xff;
    this.#flags = bytes[at + 4] as number;
    this.#id = int32At(bytes, at + 5) & MAX_31_BITS;
    this.#check(this.#type, this.#id, this.#missing);
    if (this.#missing === 0) this.#dispatch(EMPTY, 0, 0);
  }

  #check(type: number, id: number, length: number): void {
    const { openBlock } = this;
    if (length > this.maxFrameBytes || !this.#fits(length)) {
      throw new ConnectionError(ERROR.FRAME_SIZE, `a frame of type ${type} cannot have ${length} bytes`);
    }
    if (!this.hasBegun && type !== FRAME.SETTINGS) throw violation("the first frame must be SETTINGS");
    if (openBlock ? type !== FRAME.CONTINUATION || id !== openBlock.id : type === FRAME.CONTINUATION) {
      throw violation("the frames of a header block must follow one another");
    }
    if (type === FRAME.PUSH_PROMISE) throw violation("a client cannot push");
    if (type === FRAME.WINDOW_UPDATE || type > FRAME.CONTINUATION) return;
    const isOfConnection = type === FRAME.SETTINGS || type === FRAME.PING || type === FRAME.GOAWAY;
    if (isOfConnection !== (id === 0)) throw violation(`a frame of type ${type} cannot be on stream ${id}`);
  }

  #fits(length: number): boolean {
    switch (this.#type) {
      case FRAME.DATA:
        return length >= (this.#flags & FLAG.PADDED ? 1 : 0);
      case FRAME.HEADERS:
        return length >= (this.#flags & FLAG.PADDED ? 1 : 0) + (this.#flags & FLAG.PRIORITY ? 5 : 0);
      case FRAME.PRIORITY:
        return length === 5;
      case FRAME.RST_STREAM:
      case FRAME.WINDOW_UPDATE:
        return length === 4;
      case FRAME.SETTINGS:
        return this.#flags & FLAG.ACK ? length === 0 : length % 6 === 0;
      case FRAME.PING:
        return length === 8;
      case FRAME.GOAWAY:
        return length >= 8;
      default:
        return true;
    }
  }

  #readPayload(chunk: Buffer, start: number): number {
    const end = Math.min(start + this.#missing, chunk.length);
    this.#missing -= end - start;
    const isPlainData = this.#type === FRAME.DATA && !(this.#flags & FLAG.PADDED);
    if (isPlainData || (this.#missing === 0 && this.#pieces.length === 0)) {
      this.#dispatch(chunk, start, end);
      return end;
    }
    keepPiece(this.#pieces, chunk.subarray(start, end));
    if (this.#missing === 0) {
      const payload = Buffer.concat(this.#pieces);
      this.#pieces = [];
      this.#dispatch(payload, 0, payload.length);
    }
    return end;
  }

  #dispatch(bytes: Buffer, start: number, end: number): void {
    const sink = this.#sink;
    const id = this.#id;
    const flags = this.#flags;
    switch (this.#type) {
      case FRAME.DATA:
      case FRAME.HEADERS:
        this.#unpad(bytes, start, end);
        break;
      case FRAME.CONTINUATION:
        sink.ignored();
        this.#continueBlock(this.openBlock as OpenBlock, bytes.subarray(start, end));
        break;
      case FRAME.RST_STREAM:
        sink.reset(id);
        break;
      case FRAME.SETTINGS:
        this.hasBegun = true;
        if (flags & FLAG.ACK) sink.ignored();
        else sink.settings(bytes.subarray(start, end));
        break;
      case FRAME.PING:
        sink.ping(bytes.subarray(start, end), (flags & FLAG.ACK) !== 0);
        break;
      case FRAME.WINDOW_UPDATE:
        sink.windowUpdate(id, int32At(bytes, start) & MAX_31_BITS);
        break;
      default:
        // A client's GOAWAY is among these: it concerns only pushed streams.
        if (this.#type === FRAME.PRIORITY) this.#checkPriority(bytes, start);
        sink.ignored();
    }
  }

  #unpad(bytes: Buffer, start: number, end: number): void {
    const id = this.#id;
    const flags = this.#flags;
    const isData = this.#type === FRAME.DATA;
    const endsStream = (flags & FLAG.END_STREAM) !== 0 && this.#missing === 0;
    let from = start;
    const to = flags & FLAG.PADDED ? end - (bytes[from++] as number) : end;
    if (!isData && flags & FLAG.PRIORITY) {
      this.#checkPriority(bytes, from);
      from += 5;
    }
    if (to < from) throw violation("a frame's padding is longer than the frame");
    if (isData) this.#sink.data(id, bytes.subarray(from, to), end - start, endsStream);
    else if (flags & FLAG.END_HEADERS) this.#sink.headers(id, bytes, from, to, endsStream);
    else this.#continueBlock({ id, endsStream, pieces: [], bytes: 0 }, bytes.subarray(from, to));
  }

  #continueBlock(block: OpenBlock, piece: Buffer): void {
    block.bytes += piece.length;
    if (block.bytes > MAX_HEADER_BLOCK_BYTES) {
      throw new ConnectionError(
        ERROR.ENHANCE_YOUR_CALM,
        `a header block is over ${MAX_HEADER_BLOCK_BYTES} bytes`,
      );
    }
    keepPiece(block.pieces, piece);
    this.openBlock = this.#flags & FLAG.END_HEADERS ? undefined : block;
    if (!this.openBlock)
      this.#sink.headers(block.id, Buffer.concat(block.pieces), 0, block.bytes, block.endsStream);
  }

  #checkPriority(bytes: Buffer, at: number): void {
    if ((int32At(bytes, at) & MAX_31_BITS) === this.#id) throw violation("a stream depends on itself");
  }
}

/** Without the checks of `readInt32BE`. */
function int32At(bytes: Buffer, at: number): number {
  const high = ((bytes[at] as number) << 8) | (bytes[at + 1] as number);
  return (high << 16) | ((bytes[at + 2] as number) << 8) | (bytes[at + 3] as number);
}
