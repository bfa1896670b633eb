// Fits a text, or a pair, to the model's length.
import { StatusError } from "despina";
import { firstTokens, hasMoreTokens, lastTokens, type Split, type Token } from "./pieces.ts";
import type { Work } from "./turns.ts";
import type { Slot, Vocabulary } from "./vocabulary.ts";

export interface Encoding {
  readonly ids: number[];
  readonly types: number[];
}

export const SIDES = ["right", "left", "none"] as const;
/** The side that loses tokens. */
export type Side = (typeof SIDES)[number];

/** `maxTokens` counts the special tokens too. */
export function* encode(
  { split, single, pair }: Vocabulary,
  [text, second]: readonly [string, string?],
  maxTokens: number,
  side: Side,
): Work<Encoding> {
  if (second === undefined) return frame(single, [yield* fit(split, single, text, maxTokens, side)]);
  const room = roomIn(pair, maxTokens);
  const take = side === "left" ? lastTokens : firstTokens;
  const [a, b] = [yield* take(split, text, room + 1), yield* take(split, second, room + 1)];
  if (a.length + b.length <= room) return frame(pair, [a, b]);
  if (side === "none") throw tooLong(`${maxTokens} tokens`);
  // The longer text loses tokens first. If both must, it keeps the odd one, so their whole lengths matter.
  const mustCount = room % 2 === 1 && a.length > room && b.length > room;
  const isFirstLonger = mustCount ? yield* hasMoreTokens(split, text, second) : a.length > b.length;
  const shorter = Math.min(a.length, b.length, Math.floor(room / 2));
  const kept = isFirstLonger ? room - shorter : shorter;
  return frame(pair, [cut(a, kept, side), cut(b, room - kept, side)]);
}

/** The text's own tokens that fit beside the special ones. */
export function* fit(
  split: Split,
  slots: readonly Slot[],
  text: string,
  maxTokens: number,
  side: Side,
): Work<Token[]> {
  const room = roomIn(slots, maxTokens);
  if (side !== "none") return yield* (side === "left" ? lastTokens : firstTokens)(split, text, room);
  const tokens = yield* firstTokens(split, text, room + 1);
  if (tokens.length > room) throw tooLong(`${maxTokens} tokens`);
  return tokens;
}

export function frame(slots: readonly Slot[], texts: readonly (readonly Token[])[]): Encoding {
  const encoding: Encoding = { ids: [], types: [] };
  for (const slot of slots) {
    for (const { id } of "text" in slot ? (texts[slot.text] ?? []) : [slot]) {
      encoding.ids.push(id);
      encoding.types.push(slot.type);
    }
  }
  return encoding;
}

export function roomIn(slots: readonly Slot[], maxTokens: number): number {
  return maxTokens - slots.filter((slot) => "id" in slot).length;
}

export function tooLong(limit: string, remedy: string = 'set truncate to "right" or "left"'): StatusError {
  return new StatusError(
    "INVALID_ARG",
    `the text is too long: this model takes ${limit}. Shorten it, or ${remedy}.`,
  );
}

function cut(tokens: readonly Token[], length: number, side: Side): Token[] {
  return side === "left" ? tokens.slice(Math.max(tokens.length - length, 0)) : tokens.slice(0, length);
}
