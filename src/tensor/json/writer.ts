import { Pace } from "../../base/steps.ts";
import { EMPTY, type Payload, payloadOf } from "../payload.ts";
import { SHORT_TEXT_BYTES } from "../short-text.ts";
import { BACKSLASH, QUOTE, SPACE, viewOf } from "./characters.ts";
import { MAX_WRITTEN_BYTES, writeAscii, writeInteger } from "./write-number.ts";

/** Small enough to come from Node's pool, and large enough for most answers. */
const FIRST_PIECE_BYTES = 768;
const LARGEST_PIECE_BYTES = 64 * 1024;
const NO_ROOM = viewOf(EMPTY);
const UTF8_BYTES_PER_UNIT = 3;

/** Collects a document in pieces, so that nothing is copied as it grows. */
export class JsonWriter {
  /** Write here from `at` on, after `reserve`, and then move `at`. */
  view: DataView = NO_ROOM;
  at = 0;
  readonly pace = new Pace();
  #piece: Buffer = EMPTY;
  /** Where the bytes of `#piece` begin that are not yet in `#written`. */
  #start = 0;
  #written: Buffer[] = [];

  /** Makes room for at least `bytes`. `likelyBytes` is a guess at how much is still to come. */
  reserve(bytes: number, likelyBytes = 0): void {
    if (this.at + bytes <= this.#piece.length) return;
    this.#seal();
    const grown = Math.max(FIRST_PIECE_BYTES, likelyBytes, 2 * this.#piece.length);
    this.#piece = Buffer.allocUnsafe(Math.max(bytes, Math.min(grown, LARGEST_PIECE_BYTES)));
    this.view = viewOf(this.#piece);
    this.#start = this.at = 0;
  }

  /** Appends text that is already JSON. */
  text(text: string): void {
    if (this.at + text.length * UTF8_BYTES_PER_UNIT > this.#piece.length)
      this.reserve(Buffer.byteLength(text));
    this.at += this.#piece.write(text, this.at);
  }

  /** As `text`, and quicker, for a few ASCII characters. */
  ascii(text: string): void {
    this.reserve(text.length);
    this.at = writeAscii(this.view, this.at, text);
  }

  /** Appends any text as a JSON string. */
  string(text: string): void {
    let plain = text.length <= SHORT_TEXT_BYTES;
    this.reserve(SHORT_TEXT_BYTES + 2);
    const piece = this.#piece;
    let at = this.at;
    piece[at++] = QUOTE;
    for (let index = 0; plain && index < text.length; index++) {
      const unit = text.charCodeAt(index);
      plain = unit >= SPACE && unit < 0x80 && unit !== QUOTE && unit !== BACKSLASH;
      piece[at++] = unit;
    }
    piece[at++] = QUOTE;
    if (plain) this.at = at;
    else this.text(JSON.stringify(text));
  }

  /** A safe integer. */
  integer(value: number): void {
    this.reserve(MAX_WRITTEN_BYTES);
    this.at = writeInteger(this.view, this.at, value);
  }

  byte(byte: number): void {
    this.reserve(1);
    this.#piece[this.at++] = byte;
  }

  /** Hands over what has been written since the last time. */
  take(): Payload {
    this.#seal();
    const written = this.#written;
    this.#written = [];
    return payloadOf(written);
  }

  #seal(): void {
    if (this.at > this.#start) this.#written.push(this.#piece.subarray(this.#start, this.at));
    this.#start = this.at;
  }
}
