import { promisify } from "node:util";
import { anyOf } from "../../../chat/any-of.ts";
import { type Api, koffi, type Pointer } from "./api.ts";

const Attribute = { UNKNOWN: 1, CONTROL: 8, STRIPS_LEFT: 128, STRIPS_RIGHT: 256 } as const;
const SPECIAL = Attribute.UNKNOWN | Attribute.CONTROL;
/** Longer texts are read on another thread, so that other requests' tokens keep coming. */
const SHORT_TEXT_BYTES = 16 * 1024;
const SPACE = " \t\n\v\f\r";

/** A model's tokens, and the way from text to them and back. */
export class Vocabulary {
  readonly pointer: Pointer;
  readonly size: number;
  /** The tokens that end an answer. */
  readonly endings: ReadonlySet<number>;
  /** Those that the file says never to generate. */
  readonly suppressed: readonly number[];
  readonly longestTokenBytes: number;
  readonly #api: Api;
  readonly #controls = new Map<string, number>();
  readonly #anyControl: RegExp;
  readonly #piece: Buffer;

  constructor(api: Api, pointer: Pointer) {
    this.#api = api;
    this.pointer = pointer;
    this.size = api.llama_vocab_n_tokens(pointer);
    const endings = new Set<number>();
    let longest = 0;
    for (let token = 0; token < this.size; token++) {
      if (api.llama_vocab_is_eog(pointer, token)) endings.add(token);
      if (this.#has(token, SPECIAL)) this.#controls.set(this.#textOf(token), token);
      // With no room, the result is the room needed, negated.
      longest = Math.max(longest, -api.llama_token_to_piece(pointer, token, null, 0, 0, true));
    }
    this.#controls.delete("");
    this.endings = endings;
    this.longestTokenBytes = longest;
    this.#piece = Buffer.alloc(longest);
    this.#anyControl = anyOf(this.controlTokens);
    const count = new Int32Array(1);
    const suppressed = api.llama_vocab_get_suppress_tokens(pointer, count);
    this.suppressed = count[0] ? [...new Int32Array(koffi.view(suppressed, count[0] * 4))] : [];
  }

  get controlTokens(): string[] {
    return [...this.#controls.keys()];
  }

  get specialTokens(): Record<string, string> {
    return {
      bos_token: this.#textOf(this.#api.llama_vocab_bos(this.pointer)),
      eos_token: this.#textOf(this.#api.llama_vocab_eos(this.pointer)),
    };
  }

  /** A control token's text stands for that token, unless it starts at one of the `literal` indices. */
  async encode(text: string, literal: ReadonlySet<number>): Promise<number[]> {
    const pieces: number[][] = [];
    const isLong = text.length > SHORT_TEXT_BYTES;
    let from = 0;
    for (const { 0: found, index } of text.matchAll(this.#anyControl)) {
      if (literal.has(index)) continue;
      const token = this.#controls.get(found) as number;
      let end = index;
      if (this.#has(token, Attribute.STRIPS_LEFT)) while (end > from && isSpace(text[end - 1])) end--;
      pieces.push(await this.#encodePlain(text.slice(from, end), isLong), [token]);
      from = index + found.length;
      if (this.#has(token, Attribute.STRIPS_RIGHT)) while (isSpace(text[from])) from++;
    }
    pieces.push(await this.#encodePlain(text.slice(from), isLong));
    const tokens = pieces.flat();
    const first = this.#api.llama_vocab_bos(this.pointer);
    // Most chat templates write it themselves.
    if (this.#api.llama_vocab_get_add_bos(this.pointer) && first >= 0 && tokens[0] !== first)
      tokens.unshift(first);
    return tokens;
  }

  /** Valid until the next call. A control token has none unless `withControls`. */
  bytesOf(token: number, withControls: boolean): Buffer {
    const piece = this.#piece;
    const length = this.#api.llama_token_to_piece(this.pointer, token, piece, piece.length, 0, withControls);
    return piece.subarray(0, length);
  }

  async #encodePlain(text: string, isLong: boolean): Promise<number[]> {
    if (text === "") return [];
    const bytes = Buffer.from(text);
    const { llama_tokenize } = this.#api;
    const tokenize = isLong
      ? (promisify(llama_tokenize.async) as (...args: unknown[]) => Promise<number>)
      : llama_tokenize;
    for (let room = bytes.length + 1; ; ) {
      const tokens = new Int32Array(room);
      const count = await tokenize(this.pointer, bytes, bytes.length, tokens, room, false, false);
      if (count >= 0) return Array.from(tokens.subarray(0, count));
      room = -count;
    }
  }

  #has(token: number, attributes: number): boolean {
    return (this.#api.llama_vocab_get_attr(this.pointer, token) & attributes) !== 0;
  }

  #textOf(token: number): string {
    return (token >= 0 && this.#api.llama_vocab_get_text(this.pointer, token)) || "";
  }
}

function isSpace(character: string | undefined): boolean {
  return character !== undefined && SPACE.includes(character);
}
