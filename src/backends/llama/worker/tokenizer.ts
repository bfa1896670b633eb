import { anyOf } from "../../../chat/any-of.ts";
import type { Api } from "./api.ts";
import { Attribute, type Vocabulary } from "./vocabulary.ts";

/** On more, some of llama.cpp's tokenizers overflow their stack, and others take quadratic time. */
const PIECE_CHARACTERS = 4096;
/** No tokenizer joins across the start of a word that follows one space. */
const UP_TO_LAST_WORD = /^.*\S(?= \p{L})/su;
const SPACE = " \t\n\v\f\r";
/** SentencePiece never joins it to what follows. */
const SEPARATOR = "\n";

/** Turns a prompt into tokens. */
export class Tokenizer {
  readonly #api: Api;
  readonly #vocabulary: Vocabulary;
  readonly #anyControl: RegExp;
  /** Whether each text gets a space before it, which the later pieces of one must not. */
  readonly #addsSpace: boolean;

  constructor(api: Api, vocabulary: Vocabulary) {
    this.#api = api;
    this.#vocabulary = vocabulary;
    this.#anyControl = anyOf([...vocabulary.controls.keys()]);
    this.#addsSpace = vocabulary
      .bytesOf(this.#tokenize("a")[0] ?? 0, false)
      .toString()
      .startsWith(" ");
  }

  /**
   * A few at a time, so that the caller can stop or let other work run. A control token's text stands for that
   * token, unless it starts at one of the `literal` indices.
   */
  *encode(text: string, literal: ReadonlySet<number>): Generator<number[]> {
    const vocabulary = this.#vocabulary;
    const { first } = vocabulary;
    // Most chat templates write it themselves.
    const hasFirst = text.startsWith(vocabulary.textOf(first)) && !literal.has(0);
    if (first >= 0 && (text === "" || (vocabulary.needsFirst && !hasFirst))) yield [first];
    let from = 0;
    for (const { 0: found, index } of text.matchAll(this.#anyControl)) {
      if (literal.has(index)) continue;
      const token = vocabulary.controls.get(found) as number;
      let end = index;
      if (vocabulary.has(token, Attribute.STRIPS_LEFT)) while (end > from && isSpace(text[end - 1])) end--;
      yield* this.#encodePlain(text.slice(from, end));
      yield [token];
      from = index + found.length;
      if (vocabulary.has(token, Attribute.STRIPS_RIGHT)) while (isSpace(text[from])) from++;
    }
    yield* this.#encodePlain(text.slice(from));
  }

  *#encodePlain(text: string): Generator<number[]> {
    for (let from = 0; from < text.length; ) {
      let piece = text.slice(from, from + PIECE_CHARACTERS);
      if (from + piece.length < text.length)
        piece = UP_TO_LAST_WORD.exec(piece)?.[0] ?? piece.replace(/\p{Surrogate}$/u, "");
      yield from > 0 && this.#addsSpace
        ? this.#tokenize(SEPARATOR + piece).slice(this.#tokenize(SEPARATOR).length)
        : this.#tokenize(piece);
      from += piece.length;
    }
  }

  #tokenize(text: string): number[] {
    const bytes = Buffer.from(text);
    for (let room = bytes.length + 1; ; ) {
      const tokens = new Int32Array(room);
      const count = this.#api.llama_tokenize(
        this.#vocabulary.pointer,
        bytes,
        bytes.length,
        tokens,
        room,
        false,
        false,
      );
      if (count >= 0) return Array.from(tokens.subarray(0, count));
      room = -count;
    }
  }
}

function isSpace(character: string | undefined): boolean {
  return character !== undefined && SPACE.includes(character);
}
