import { invalid, quote, type StatusError } from "../../base/status.ts";
import { Pace } from "../../base/steps.ts";
import { textOf } from "../short-text.ts";
import {
  BACKSLASH,
  CLOSE_BRACE,
  CLOSE_BRACKET,
  COLON,
  COMMA,
  END,
  hasWord,
  OPEN_BRACE,
  OPEN_BRACKET,
  QUOTE,
  SPACE,
  skipSpace,
} from "./characters.ts";
import { Decimal } from "./decimal.ts";

/** An integer that fits 64 bits is a bigint; every other number is a double. */
export type JsonValue = null | boolean | bigint | number | string | JsonValue[] | JsonObject;
export type JsonObject = Map<string, JsonValue>;

export const MAX_DEPTH = 64;
/** Outside tensor data. Each costs an object, many times the size of its text. */
export const MAX_VALUES = 65_536;

const LITERALS = [
  ["true", true],
  ["false", false],
  ["null", null],
] as const;

const SHORT_STRING_BYTES = 256;
const EXCERPT_BYTES = 24;
const INT64_MIN = -(2n ** 63n);
const UINT64_MAX = 2n ** 64n - 1n;

/** Walks a UTF-8 document, so that its caller can read tensor data in place and all else as values. */
export class JsonReader {
  readonly bytes: Buffer;
  readonly decimal: Decimal;
  readonly pace = new Pace();
  at = 0;
  /** How many more values it may read. */
  valuesLeft: number;
  readonly #maxValues: number;

  constructor(bytes: Buffer, maxValues: number = MAX_VALUES) {
    this.#maxValues = this.valuesLeft = maxValues;
    this.bytes = bytes;
    this.decimal = new Decimal(bytes);
  }

  /** Moves to the next byte that is not white space, and returns it. */
  peek(): number {
    this.at = skipSpace(this.bytes, this.at);
    return this.at < this.bytes.length ? (this.bytes[this.at] as number) : END;
  }

  /** Enters an object and moves to its first value. `what` names the object in an error. */
  firstKey(what: string): string | undefined {
    if (!this.#take(OPEN_BRACE)) throw this.expected(`${what} as an object`);
    return this.#take(CLOSE_BRACE) ? undefined : this.#key();
  }

  nextKey(): string | undefined {
    if (this.#take(COMMA)) return this.#key();
    if (this.#take(CLOSE_BRACE)) return undefined;
    throw this.expected("',' or '}'");
  }

  /** Enters an array, and says whether it has an item. */
  firstItem(what: string): boolean {
    if (!this.#take(OPEN_BRACKET)) throw this.expected(`${what} as an array`);
    return !this.#take(CLOSE_BRACKET);
  }

  nextItem(): boolean {
    this.#count();
    if (this.#take(COMMA)) return true;
    if (this.#take(CLOSE_BRACKET)) return false;
    throw this.expected("',' or ']'");
  }

  /** Passes over a null, which many clients write for a field that they leave out. */
  takeNull(): boolean {
    this.peek();
    return this.#takeWord("null");
  }

  value(depth = 0): JsonValue {
    const byte = this.peek();
    if (byte === QUOTE) return this.#string();
    if (byte !== OPEN_BRACE && byte !== OPEN_BRACKET) return this.#scalar();
    if (depth >= MAX_DEPTH) throw this.malformed(`it is nested more than ${MAX_DEPTH} levels deep`);
    if (byte === OPEN_BRACE) return this.object("a value", depth);
    const items: JsonValue[] = [];
    for (let more = this.firstItem("a value"); more; more = this.nextItem())
      items.push(this.value(depth + 1));
    return items;
  }

  object(what: string, depth = 0): JsonObject {
    const members: JsonObject = new Map();
    for (let key = this.firstKey(what); key !== undefined; key = this.nextKey()) {
      members.set(key, this.value(depth + 1));
    }
    return members;
  }

  /** A whole number that is not negative and that a double holds exactly, if one is next. */
  size(): number | undefined {
    const decimal = this.decimal;
    this.peek();
    if (!decimal.scan(this.at) || !decimal.plain || decimal.negative) return undefined;
    this.at = decimal.end;
    return decimal.significand <= Number.MAX_SAFE_INTEGER ? decimal.significand : undefined;
  }

  atEnd(): boolean {
    return this.peek() === END;
  }

  finish(): void {
    if (!this.atEnd()) throw this.expected("the end of the document");
  }

  expected(what: string, at = this.at): StatusError {
    return this.malformed(`expected ${what}, but found ${this.excerpt(at)}`, at);
  }

  malformed(why: string, at = this.at): StatusError {
    return invalid(`failed to parse the request JSON buffer at byte ${at}: ${why}`);
  }

  excerpt(at: number): string {
    if (at >= this.bytes.length) return "the end of the document";
    const [token = ""] = /^.[^,\]}\r\n]*/s.exec(this.bytes.toString("utf8", at, at + EXCERPT_BYTES)) ?? [];
    return quote(token);
  }

  #take(byte: number): boolean {
    if (this.peek() !== byte) return false;
    this.at += 1;
    return true;
  }

  #takeWord(word: string): boolean {
    if (!hasWord(this.bytes, this.at, word)) return false;
    this.at += word.length;
    return true;
  }

  #count(): void {
    if (--this.valuesLeft < 0)
      throw this.malformed(`it has over ${this.#maxValues} values outside tensor data`);
  }

  #key(): string {
    this.#count();
    if (this.peek() !== QUOTE) throw this.expected("a key in double quotes");
    const key = this.#string();
    if (!this.#take(COLON)) throw this.expected("':'");
    return key;
  }

  #scalar(): JsonValue {
    const decimal = this.decimal;
    if (decimal.scan(this.at)) {
      this.at = decimal.end;
      const integer = decimal.plain ? decimal.integer() : undefined;
      return integer !== undefined && integer >= INT64_MIN && integer <= UINT64_MAX
        ? integer
        : decimal.double();
    }
    for (const [word, value] of LITERALS) if (this.#takeWord(word)) return value;
    throw this.expected("a value");
  }

  #string(): string {
    const bytes = this.bytes;
    const start = this.at + 1;
    const limit = Math.min(bytes.length, start + SHORT_STRING_BYTES);
    for (let at = start; at < limit; at++) {
      const byte = bytes[at] as number;
      if (byte === BACKSLASH || byte < SPACE) break;
      if (byte !== QUOTE) continue;
      this.at = at + 1;
      return textOf(bytes, start, at);
    }
    return this.#longString();
  }

  /** Native code is quicker with escapes and with megabytes. */
  #longString(): string {
    const bytes = this.bytes;
    const start = this.at;
    let end = bytes.indexOf(QUOTE, start + 1);
    if (end > 0 && bytes[end - 1] === BACKSLASH) {
      end = start + 1;
      while (end < bytes.length && bytes[end] !== QUOTE) end += bytes[end] === BACKSLASH ? 2 : 1;
    }
    if (end < 0 || end >= bytes.length) throw this.malformed("a string has no closing quote");
    this.at = end + 1;
    try {
      return JSON.parse(bytes.toString("utf8", start, this.at)) as string;
    } catch {
      throw this.malformed("a string has a bad escape, or a control character that needs one", start);
    }
  }
}
