import { isUtf8 } from "node:buffer";
import { EMPTY, flatten, type Payload, piecesOf, Rope } from "../../tensor/payload.ts";
import { textOf } from "../../tensor/short-text.ts";
import { RpcError } from "../status.ts";
import { FIXED32, FIXED64, SIZED, VARINT } from "./tags.ts";

const TWO_TO_32 = 2 ** 32;

export function malformed(cause: string): RpcError {
  return new RpcError(
    "INTERNAL",
    `the request is not a valid protobuf message: ${cause}. Check that the client calls the right method.`,
  );
}

/** Reads protobuf straight from the pieces in which it arrived. It never reads past the current message. */
export class Reader {
  /** The halves of the last varint, as signed 32-bit integers. */
  low = 0;
  high = 0;
  readonly #pieces: readonly Buffer[];
  #index = 0;
  #piece: Buffer;
  /** Where the piece starts in the whole. */
  #base = 0;
  #at = 0;
  #end: number;

  constructor(payload: Payload) {
    this.#pieces = piecesOf(payload);
    this.#piece = this.#pieces[0] ?? EMPTY;
    this.#end = payload.length;
  }

  /** Bytes left in the current message. */
  get left(): number {
    return this.#end - this.#base - this.#at;
  }

  tag(): number {
    this.varint();
    if (this.high !== 0 || this.low >>> 3 === 0) throw malformed("a field has no valid number");
    return this.low >>> 0;
  }

  /** Goes into a nested message. Read it to its end, then pass the result to `leave`. */
  enter(): number {
    const length = this.length();
    const outerEnd = this.#end;
    this.#end = this.#base + this.#at + length;
    return outerEnd;
  }

  leave(outerEnd: number): void {
    this.#end = outerEnd;
  }

  /** Leaves the value in `low` and `high`. */
  varint(): void {
    let byte = this.#byte();
    let low = byte & 0x7f;
    let high = 0;
    for (let shift = 7; byte >= 0x80; shift += 7) {
      if (shift > 63) throw malformed("an integer is longer than ten bytes");
      byte = this.#byte();
      const bits = byte & 0x7f;
      if (shift < 32) low |= bits << shift;
      if (shift === 28) high = bits >> 4;
      else if (shift > 32) high |= bits << (shift - 32);
    }
    this.low = low;
    this.high = high;
  }

  /** Exact up to 2 ** 53. */
  integer(): number {
    this.varint();
    return this.high === 0 && this.low >= 0 ? this.low : this.high * TWO_TO_32 + (this.low >>> 0);
  }

  int64(): bigint {
    this.varint();
    return (BigInt(this.high) << 32n) | BigInt(this.low >>> 0);
  }

  bool(): boolean {
    this.varint();
    return (this.low | this.high) !== 0;
  }

  double(): number {
    return flatten(this.take(8)).readDoubleLE(0);
  }

  length(): number {
    const length = this.integer();
    if (length < 0 || length > this.left) throw cutShort();
    return length;
  }

  string(): string {
    const length = this.length();
    let bytes = this.#piece;
    let start = this.#at;
    if (start + length <= bytes.length) {
      this.#at += length;
    } else {
      bytes = flatten(this.take(length));
      start = 0;
    }
    const text = textOf(bytes, start, start + length);
    if (text.includes("\uFFFD") && !isUtf8(bytes.subarray(start, start + length))) {
      throw malformed("a string is not UTF-8");
    }
    return text;
  }

  /** A view, not a copy. */
  bytes(): Payload {
    return this.take(this.length());
  }

  take(length: number): Payload {
    if (length > this.left) throw cutShort();
    if (length === 0) return EMPTY;
    while (this.#at === this.#piece.length) this.#nextPiece();
    const first = this.#takeFromPiece(length);
    if (first.length === length) return first;
    const pieces = [first];
    for (let missing = length - first.length; missing > 0; ) {
      this.#nextPiece();
      const piece = this.#takeFromPiece(missing);
      pieces.push(piece);
      missing -= piece.length;
    }
    return new Rope(pieces, length);
  }

  /** Passes over a field's value. Groups, which proto3 cannot declare, are refused. */
  skip(tag: number): void {
    const wireType = tag & 7;
    if (wireType === VARINT) this.varint();
    else if (wireType === SIZED) this.advance(this.length());
    else if (wireType === FIXED64) this.advance(8);
    else if (wireType === FIXED32) this.advance(4);
    else throw malformed(`a field has wire type ${wireType}`);
  }

  advance(length: number): void {
    if (length > this.left) throw cutShort();
    let at = this.#at + length;
    while (at > this.#piece.length) {
      at -= this.#piece.length;
      this.#nextPiece();
    }
    this.#at = at;
  }

  #byte(): number {
    if (this.#base + this.#at >= this.#end) throw cutShort();
    while (this.#at === this.#piece.length) this.#nextPiece();
    return this.#piece[this.#at++] as number;
  }

  #takeFromPiece(atMost: number): Buffer {
    const piece = this.#piece.subarray(this.#at, this.#at + atMost);
    this.#at += piece.length;
    return piece;
  }

  #nextPiece(): void {
    this.#base += this.#piece.length;
    this.#piece = this.#pieces[++this.#index] as Buffer;
    this.#at = 0;
  }
}

function cutShort(): RpcError {
  return malformed("a field is cut short");
}
