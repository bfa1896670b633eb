import { SLICE_BYTES, type Steps } from "../../base/steps.ts";
import { BACKSLASH, CLOSE_BRACE, CLOSE_BRACKET, COMMA, OPEN_BRACKET, QUOTE, SPACE } from "./characters.ts";
import type { JsonReader } from "./reader.ts";

/** What tensor data holds, if it turns out to be well formed. */
export interface Extent {
  readonly start: number;
  /** At the comma or bracket that follows the data. */
  readonly end: number;
  readonly count: number;
  /** 0 for a lone element, 1 for a flat array. */
  readonly depth: number;
  /** Between quotes, with escapes as they are written. */
  readonly stringBytes: number;
}

/** Of tensor data. It is Triton's, and has nothing to do with the shape. */
export const MAX_NESTING = 100;
export const TOO_DEEP = `JSON nesting depth exceeds maximum allowed limit (${MAX_NESTING}). Send the data flat.`;

/** Passes over tensor data whose type or size is not yet known. It leaves checking to the reading. */
export function* measure(reader: JsonReader): Steps<Extent> {
  reader.peek();
  const survey = new Survey(reader);
  for (let done = false; !done; ) {
    const from = reader.at;
    done = survey.advance();
    if (reader.pace.due(reader.at - from)) yield;
  }
  return survey;
}

class Survey implements Extent {
  readonly start: number;
  end = 0;
  count = 0;
  depth = 0;
  stringBytes = 0;
  readonly #reader: JsonReader;
  #open = 0;
  #inString = false;
  #inElement = false;

  constructor(reader: JsonReader) {
    this.#reader = reader;
    this.start = reader.at;
  }

  /** Goes over one slice. True at the end of the data. */
  advance(): boolean {
    const reader = this.#reader;
    const bytes = reader.bytes;
    const stop = Math.min(bytes.length, reader.at + SLICE_BYTES);
    let at = this.#inString ? this.#passString(reader.at, stop) : reader.at;
    let inElement = this.#inElement;
    while (at < stop) {
      const byte = bytes[at] as number;
      if (byte === COMMA || byte === CLOSE_BRACKET || byte === CLOSE_BRACE) {
        if (this.#open === 0) break;
        if (byte === CLOSE_BRACKET) this.#open -= 1;
        inElement = false;
      } else if (byte === OPEN_BRACKET) {
        this.depth = Math.max(this.depth, ++this.#open);
        if (this.depth > MAX_NESTING) throw reader.malformed(TOO_DEEP, at);
      } else if (!inElement && byte > SPACE) {
        inElement = true;
        this.count += 1;
      }
      at = byte === QUOTE ? this.#passString(at + 1, stop) : at + 1;
    }
    this.#inElement = inElement;
    reader.at = this.end = Math.min(at, bytes.length);
    return at < stop || at >= bytes.length;
  }

  #passString(start: number, stop: number): number {
    const bytes = this.#reader.bytes;
    let at = start;
    while (at < stop && bytes[at] !== QUOTE) at += bytes[at] === BACKSLASH ? 2 : 1;
    this.stringBytes += at - start;
    this.#inString = at >= stop;
    return this.#inString ? at : at + 1;
  }
}
