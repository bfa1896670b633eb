import { lengthOf } from "./hpack.ts";
import { FLAG, FRAME, FRAME_HEADER_BYTES } from "./protocol.ts";

/** Copying less than this costs less than a piece of its own in a write. */
const MIN_BORROWED_BYTES = 8 * 1024;
const FIRST_BUFFER_BYTES = 1024;
const MAX_BUFFER_BYTES = 64 * 1024;
const EMPTY_HPACK_TABLE = 0x20;

/** Gathers the frames of the next write. Small ones share a buffer, and large data stays where it is. */
export class FrameWriter {
  /** Since the last `take`. */
  bytes = 0;
  /** The client has limited its HPACK table. The next block must acknowledge that, though none uses it. */
  mustEmptyTable = false;
  #pieces: Buffer[] = [];
  #buffer = Buffer.allocUnsafeSlow(FIRST_BUFFER_BYTES);
  /** The part of the buffer that is not yet among the pieces. */
  #start = 0;
  #end = 0;

  /** Its payload must follow. */
  begin(type: number, flags: number, id: number, length: number): void {
    const at = this.#reserve(FRAME_HEADER_BYTES);
    this.#setInt32(at, (length << 8) | type);
    this.#buffer[at + 4] = flags;
    this.#setInt32(at + 5, id);
  }

  int32(value: number): void {
    this.#setInt32(this.#reserve(4), value);
  }

  /** A large piece must stay unchanged until its write has ended. */
  append(piece: Buffer): void {
    if (piece.length < MIN_BORROWED_BYTES) {
      const at = this.#reserve(piece.length);
      this.#buffer.set(piece, at);
      return;
    }
    this.#cut();
    this.#pieces.push(piece);
    this.bytes += piece.length;
  }

  /** With a `lastValue`, the block is a `headerTemplate`. */
  headers(id: number, block: Buffer, endsStream: boolean, lastValue?: string): void {
    const length = lastValue === undefined ? "" : lengthOf(lastValue);
    const valueBytes = length.length + (lastValue?.length ?? 0);
    const flags = FLAG.END_HEADERS | (endsStream ? FLAG.END_STREAM : 0);
    this.begin(FRAME.HEADERS, flags, id, block.length + valueBytes + (this.mustEmptyTable ? 1 : 0));
    if (this.mustEmptyTable) this.append(Buffer.of(EMPTY_HPACK_TABLE));
    this.mustEmptyTable = false;
    this.append(block);
    if (lastValue === undefined) return;
    this.#latin1(length);
    this.#latin1(lastValue);
  }

  take(): Buffer[] {
    this.#cut();
    const pieces = this.#pieces;
    this.#pieces = [];
    this.bytes = 0;
    return pieces;
  }

  /** The socket has finished with all that was taken, so the buffer can be used again. */
  written(): void {
    if (this.bytes === 0) this.#start = this.#end = 0;
  }

  /** It may replace the buffer. */
  #reserve(bytes: number): number {
    if (this.#end + bytes > this.#buffer.length) {
      this.#cut();
      this.#buffer = Buffer.allocUnsafeSlow(Math.min(2 * (this.#buffer.length + bytes), MAX_BUFFER_BYTES));
      this.#start = this.#end = 0;
    }
    this.bytes += bytes;
    this.#end += bytes;
    return this.#end - bytes;
  }

  /** For so few bytes a loop is faster than a call into Node.js. */
  #latin1(text: string): void {
    const at = this.#reserve(text.length);
    const buffer = this.#buffer;
    for (let from = 0; from < text.length; from++) buffer[at + from] = text.charCodeAt(from);
  }

  #cut(): void {
    if (this.#end > this.#start) this.#pieces.push(this.#buffer.subarray(this.#start, this.#end));
    this.#start = this.#end;
  }

  #setInt32(at: number, value: number): void {
    const buffer = this.#buffer;
    buffer[at] = value >>> 24;
    buffer[at + 1] = value >>> 16;
    buffer[at + 2] = value >>> 8;
    buffer[at + 3] = value;
  }
}
