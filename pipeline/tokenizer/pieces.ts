// Reads a text in pieces of bounded length, so that the cost is linear whatever the text and the tokenizer are.
import type { Work } from "./turns.ts";

export interface Token {
  readonly id: number;
  /** As the vocabulary spells it. For an unknown token, what it stands for. */
  readonly spelling: string;
  /** In UTF-16 units. They mean something only if offsets were asked for. */
  readonly start: number;
  readonly end: number;
}

/** The tokens of a part of a text, as if nothing lay around it. */
export type Split = (text: string, start: number, end: number) => Token[];

const PIECE_CHARACTERS = 2048;
/** Longer than any word that WordPiece takes apart. */
const CONTEXT_CHARACTERS = 256;
/** A first guess at how much of a text's end fills the model. */
const CHARACTERS_A_TOKEN = 8;
/** Starting inside a text can change the first tokens, so the start stays this far away. */
const SPARE_TOKENS = 128;

/**
 * A cut may spoil the tokens before it. So the last characters of a piece are split twice, alone and with the next
 * piece: where the two first differ, the next piece takes over.
 */
export function* piecesOf(split: Split, text: string, start: number = 0): Generator<Token[], void, void> {
  let end = wholeCharacter(text, start + PIECE_CHARACTERS);
  let held = split(text, start, end);
  while (end < text.length) {
    let from = wholeCharacter(text, end - CONTEXT_CHARACTERS);
    let alone = split(text, from, end);
    if (alone.at(-1)?.id !== held.at(-1)?.id) {
      // In a run of one character, BPE's tokens depend on where it starts. So start where one of them does.
      from = wholeCharacter(text, end - lengthOfLastTokens(held));
      alone = split(text, from, end);
    }
    yield held.splice(0, held.length - alone.length);
    end = wholeCharacter(text, end + PIECE_CHARACTERS);
    const next = split(text, from, end);
    let shared = 0;
    while (shared < alone.length && alone[shared]?.id === next[shared]?.id) shared++;
    held = held.slice(0, Math.max(held.length - (alone.length - shared), 0));
    // One unknown token can stand for a run of any length.
    const [last, continued] = [held.at(-1), next[shared - 1]];
    if (last && last.id === continued?.id) held[held.length - 1] = { ...last, end: continued.end };
    held = held.concat(next.slice(shared));
  }
  yield held;
}

export function* firstTokens(split: Split, text: string, count: number): Work<Token[]> {
  const tokens: Token[] = [];
  for (const piece of piecesOf(split, text)) {
    tokens.push(...piece.slice(0, count - tokens.length));
    if (tokens.length === count) break;
    yield;
  }
  return tokens;
}

export function* lastTokens(split: Split, text: string, count: number): Work<Token[]> {
  const enough = count + SPARE_TOKENS;
  for (let length = enough * CHARACTERS_A_TOKEN; ; length *= 4) {
    const start = wholeCharacter(text, Math.max(text.length - length, 0));
    let tokens: Token[] = [];
    for (const piece of piecesOf(split, text, start)) {
      tokens = tokens.concat(piece).slice(-enough);
      yield;
    }
    if (start === 0 || tokens.length === enough) return tokens.slice(-count);
  }
}

/** Reads little more of either text than the shorter one has. */
export function* hasMoreTokens(split: Split, first: string, second: string): Work<boolean> {
  const [firsts, seconds] = [piecesOf(split, first), piecesOf(split, second)];
  for (let lead = 0; ; yield) {
    const isAhead = lead > 0;
    const { done, value } = (isAhead ? seconds : firsts).next();
    if (done) return isAhead;
    lead += isAhead ? -value.length : value.length;
  }
}

/** Of enough whole tokens to be a context. Right if they are spelt with one character for each of the text's. */
function lengthOfLastTokens(tokens: readonly Token[]): number {
  const length = tokens.reduceRight(
    (sum, { spelling }) => (sum < CONTEXT_CHARACTERS ? sum + spelling.length : sum),
    0,
  );
  return Math.min(Math.max(length, CONTEXT_CHARACTERS), PIECE_CHARACTERS / 2);
}

/** Not past the end, and not between the halves of a surrogate pair. */
function wholeCharacter(text: string, at: number): number {
  return (text.codePointAt(at - 1) ?? 0) > 0xffff ? at + 1 : Math.min(at, text.length);
}
