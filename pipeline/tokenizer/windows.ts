// For token classification: a text that is longer than the model's length is read in overlapping windows.
import { type Encoding, fit, frame, roomIn, type Side } from "./encoder.ts";
import { converter } from "./offsets.ts";
import type { Work } from "./turns.ts";
import type { Vocabulary } from "./vocabulary.ts";

export interface Window {
  readonly encoding: Encoding;
  /** The positions whose labels count. Those of all windows cover each token once. */
  readonly from: number;
  readonly to: number;
}

export interface Document {
  /** Offsets are in code points. */
  readonly tokens: readonly (readonly [spelling: string, start: number, end: number])[];
  readonly windows: readonly [Window, ...Window[]];
  /** With the special ones, once. */
  readonly tokenCount: number;
}

/** Without a side to cut, the text may have `maxTextTokens`. */
export function* readDocument(
  { splitWithOffsets, single, unknownId }: Vocabulary,
  text: string,
  { maxTokens, maxTextTokens }: { readonly maxTokens: number; readonly maxTextTokens: number },
  side: Side | undefined,
): Work<Document> {
  const tokens = yield* fit(splitWithOffsets, single, text, side ? maxTokens : maxTextTokens, side ?? "none");
  const room = roomIn(single, maxTokens);
  const head = single.findIndex((slot) => "text" in slot);
  // Neighbours share a quarter, and each labels its half of that, so no token is judged at a false edge.
  const margin = Math.floor(room / 8);
  let done = 0;
  const nextWindow = (): Window => {
    const start = Math.max(Math.min(done - margin, tokens.length - room), 0);
    const from = head + done - start;
    done = start + room >= tokens.length ? tokens.length : start + room - margin;
    return { encoding: frame(single, [tokens.slice(start, start + room)]), from, to: head + done - start };
  };
  const windows: [Window, ...Window[]] = [nextWindow()];
  while (done < tokens.length) windows.push(nextWindow());
  const inCodePoints = converter(text, "code points");
  return {
    tokens: tokens.map(({ id, spelling, start, end }) => [
      id === unknownId ? text.slice(start, end) : spelling,
      inCodePoints(start),
      inCodePoints(end),
    ]),
    windows,
    tokenCount: tokens.length + maxTokens - room,
  };
}
