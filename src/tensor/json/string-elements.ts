import { SLICE_BYTES } from "../../base/steps.ts";
import { BACKSLASH, LOWER_U, QUOTE, SPACE } from "./characters.ts";
import { type Elements, REFUSED } from "./elements.ts";

export const LENGTH_BYTES = 4;

/** By the character after the backslash. */
const UNESCAPED = new Map<number | undefined, number>(
  [...'"\\/bfnrt'].map((letter, index) => [letter.charCodeAt(0), '"\\/\b\f\n\r\t'.charCodeAt(index)]),
);

const UNIT_ESCAPE_BYTES = 6;
const REPLACEMENT_CHARACTER = 0xfffd;

/** The elements of a BYTES tensor. Bytes that are not UTF-8 pass as they are. */
export class Strings implements Elements {
  readonly wanted = "a string with valid escapes and no bare control character";
  midway = false;
  readonly #bytes: Buffer;
  readonly #room: Buffer;
  #lengthAt = 0;
  #filled = 0;

  /** `room` has space for the strings as they are written, each with a length. Escapes only shrink. */
  constructor(bytes: Buffer, room: Buffer) {
    this.#bytes = bytes;
    this.#room = room;
  }

  get data(): Buffer {
    return this.#room.subarray(0, this.#filled);
  }

  read(start: number): number {
    const bytes = this.#bytes;
    const room = this.#room;
    let at = start;
    if (!this.midway) {
      if (bytes[at++] !== QUOTE) return REFUSED;
      this.#lengthAt = this.#filled;
      this.#filled += LENGTH_BYTES;
    }
    const stop = Math.min(bytes.length, at + SLICE_BYTES);
    let filled = this.#filled;
    while (at < stop) {
      const byte = bytes[at] as number;
      if (byte === QUOTE) {
        room.writeUInt32LE(filled - this.#lengthAt - LENGTH_BYTES, this.#lengthAt);
        this.#filled = filled;
        this.midway = false;
        return at + 1;
      }
      if (byte < SPACE) return REFUSED;
      if (byte === BACKSLASH) {
        this.#filled = filled;
        at = this.#unescape(at);
        if (at === REFUSED) return REFUSED;
        filled = this.#filled;
      } else {
        room[filled++] = byte;
        at += 1;
      }
    }
    this.#filled = filled;
    this.midway = true;
    return at < bytes.length ? at : REFUSED;
  }

  #unescape(at: number): number {
    const simple = UNESCAPED.get(this.#bytes[at + 1]);
    if (simple !== undefined) {
      this.#append(simple);
      return at + 2;
    }
    const unit = this.#codeUnit(at);
    if (unit === REFUSED) return REFUSED;
    const next = at + UNIT_ESCAPE_BYTES;
    const low = (unit & 0xfc00) === 0xd800 ? this.#codeUnit(next) : REFUSED;
    if ((low & 0xfc00) === 0xdc00) {
      this.#append(0x10000 + ((unit & 0x3ff) << 10) + (low & 0x3ff));
      return next + UNIT_ESCAPE_BYTES;
    }
    this.#append((unit & 0xf800) === 0xd800 ? REPLACEMENT_CHARACTER : unit);
    return next;
  }

  #codeUnit(at: number): number {
    const bytes = this.#bytes;
    if (bytes[at] !== BACKSLASH || bytes[at + 1] !== LOWER_U) return REFUSED;
    let unit = 0;
    for (let index = 2; index < UNIT_ESCAPE_BYTES; index++) {
      const byte = bytes[at + index] ?? 0;
      const lower = byte | 0x20;
      if (byte >= 0x30 && byte <= 0x39) unit = unit * 16 + byte - 0x30;
      else if (lower >= 0x61 && lower <= 0x66) unit = unit * 16 + lower - 0x61 + 10;
      else return REFUSED;
    }
    return unit;
  }

  /** As UTF-8. */
  #append(codePoint: number): void {
    const room = this.#room;
    if (codePoint < 0x80) {
      room[this.#filled++] = codePoint;
      return;
    }
    const following = codePoint < 0x800 ? 1 : codePoint < 0x10000 ? 2 : 3;
    room[this.#filled++] = (0xff80 >> following) | (codePoint >> (6 * following));
    for (let shift = 6 * (following - 1); shift >= 0; shift -= 6) {
      room[this.#filled++] = 0x80 | ((codePoint >> shift) & 0x3f);
    }
  }
}
