// The output `tokens`.
import { tooLong } from "./encoder.ts";
import { converter } from "./offsets.ts";
import { piecesOf } from "./pieces.ts";
import type { Work } from "./turns.ts";
import type { Vocabulary } from "./vocabulary.ts";

/** The list is some fifty times as large as its text. */
const MAX_CHARACTERS = 1 << 20;

/** All the tokens of a text or a pair, as JSON, with their offsets in UTF-8. */
export function* listTokens(vocabulary: Vocabulary, texts: readonly [string, string?]): Work<string> {
  const items: string[] = [];
  for (const slot of texts[1] === undefined ? vocabulary.single : vocabulary.pair) {
    if ("id" in slot) {
      items.push(
        JSON.stringify({ id: slot.id, text: slot.spelling, special: true, start: null, stop: null }),
      );
      continue;
    }
    const text = texts[slot.text] ?? "";
    if (text.length > MAX_CHARACTERS) throw tooLong(`${MAX_CHARACTERS} characters`, "send it in parts");
    const inBytes = converter(text, "bytes");
    for (const piece of piecesOf(vocabulary.splitWithOffsets, text)) {
      const listed = piece.map(({ id, start, end }) => ({
        id,
        text: text.slice(start, end),
        special: false,
        start: inBytes(start),
        stop: inBytes(end),
      }));
      if (listed.length > 0) items.push(JSON.stringify(listed).slice(1, -1));
      yield;
    }
  }
  return `[${items.join(",")}]`;
}
