import { copyInto, type Payload, payloadOf, piecesOf } from "../../tensor/payload.ts";
import { SHORT_TEXT_BYTES } from "../../tensor/short-text.ts";

/** Before each message: one byte that says whether it is compressed, then its length. */
export const PREFIX_BYTES = 5;

/** Copying less than this costs less than a piece of its own in a write. */
const MIN_BORROWED_BYTES = 16 * 1024;

export function prefixOf(length: number, compressed: boolean): Buffer {
  const prefix = Buffer.allocUnsafe(PREFIX_BYTES);
  prefix[0] = compressed ? 1 : 0;
  prefix.writeUInt32BE(length, 1);
  return prefix;
}

/** Whether `Writer.bytes` refers to this data, where it copies smaller data. */
export function isBorrowed(data: Payload): boolean {
  return data.length >= MIN_BORROWED_BYTES;
}

export function varintSize(value: number): number {
  let size = 1;
  for (let rest = value; rest >= 0x80; rest /= 0x80) size += 1;
  return size;
}

export function int64Size(value: bigint): number {
  let size = 1;
  for (let rest = BigInt.asUintN(64, value); rest >= 0x80n; rest >>= 7n) size += 1;
  return size;
}

/** Of a whole field: its tag, its length and its content. */
export function fieldSize(contentBytes: number): number {
  return 1 + varintSize(contentBytes) + contentBytes;
}

export function stringSize(text: string): number {
  return fieldSize(isShortAscii(text) ? text.length : Buffer.byteLength(text));
}

function isShortAscii(text: string): boolean {
  if (text.length > SHORT_TEXT_BYTES) return false;
  for (let index = 0; index < text.length; index++) if (text.charCodeAt(index) >= 0x80) return false;
  return true;
}

/** Writes one message of known size, with its prefix. Tags must fit one byte. */
export class Writer {
  readonly #buffer: Buffer;
  #at = PREFIX_BYTES;
  #pieces: Buffer[] | undefined;
  #pieceStart = 0;

  constructor(messageBytes: number, borrowedBytes: number) {
    this.#buffer = Buffer.allocUnsafe(PREFIX_BYTES + messageBytes - borrowedBytes);
    this.#buffer[0] = 0;
    this.#buffer.writeUInt32BE(messageBytes, 1);
  }

  byte(value: number): void {
    this.#buffer[this.#at++] = value;
  }

  /** A whole number from 0 to 2 ** 53. */
  varint(value: number): void {
    let rest = value;
    for (; rest >= 0x80; rest = Math.floor(rest / 0x80)) this.byte((rest % 0x80) | 0x80);
    this.byte(rest);
  }

  int64(value: bigint): void {
    let rest = BigInt.asUintN(64, value);
    for (; rest >= 0x80n; rest >>= 7n) this.byte(Number(rest & 0x7fn) | 0x80);
    this.byte(Number(rest));
  }

  double(value: number): void {
    this.#at = this.#buffer.writeDoubleLE(value, this.#at);
  }

  /** Begins a field whose content the caller writes next. */
  open(tag: number, contentBytes: number): void {
    this.byte(tag);
    this.varint(contentBytes);
  }

  string(tag: number, text: string): void {
    if (isShortAscii(text)) {
      this.open(tag, text.length);
      for (let index = 0; index < text.length; index++) this.byte(text.charCodeAt(index));
    } else {
      this.open(tag, Buffer.byteLength(text));
      this.#at += this.#buffer.write(text, this.#at);
    }
  }

  bytes(tag: number, data: Payload): void {
    this.open(tag, data.length);
    if (isBorrowed(data)) {
      this.#pieces ??= [];
      this.#pieces.push(this.#buffer.subarray(this.#pieceStart, this.#at));
      for (const piece of piecesOf(data)) this.#pieces.push(piece);
      this.#pieceStart = this.#at;
    } else {
      copyInto(data, this.#buffer, this.#at);
      this.#at += data.length;
    }
  }

  /** A rope exactly if it refers to borrowed data. */
  finish(): Payload {
    // The buffer is not zeroed, so a wrong size would send stale memory.
    if (this.#at !== this.#buffer.length) throw new Error("a message was not as long as measured");
    if (!this.#pieces) return this.#buffer;
    if (this.#pieceStart < this.#at) this.#pieces.push(this.#buffer.subarray(this.#pieceStart));
    return payloadOf(this.#pieces);
  }
}
