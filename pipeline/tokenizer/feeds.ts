// The tensors that the ONNX model takes.
import { StatusError } from "despina";
import type { Encoding } from "./encoder.ts";
import { CACHES, TOKENS } from "./graph.ts";

export interface Feed {
  readonly datatype: string;
  readonly shape: number[];
  readonly data: number[];
}

/** Padding goes on the right, where it moves no position and a decoder does not see it. */
export function feedsOf(
  rows: readonly Encoding[],
  padId: number,
  wanted: readonly string[],
): Record<string, Feed> {
  const counts = rows.map(({ ids }) => ids.length);
  if (counts.includes(0))
    throw new StatusError("INVALID_ARG", "this model cannot take a text without tokens");
  const length = Math.max(...counts);
  const feeds: Record<string, Feed> = {};
  const add = (name: string, fill: number, of: (row: Encoding) => number[]): void => {
    if (!wanted.includes(name)) return;
    const data = rows.flatMap((row) => of(row).concat(Array(length - row.ids.length).fill(fill)));
    feeds[name] = { datatype: TOKENS.datatype, shape: [rows.length, length], data };
  };
  add("input_ids", padId, ({ ids }) => ids);
  add("attention_mask", 0, ({ ids }) => ids.map(() => 1));
  add("token_type_ids", 0, ({ types }) => types);
  add("position_ids", 0, ({ ids }) => ids.map((_, position) => position));
  for (const [name, { datatype, dims }] of Object.entries(CACHES))
    feeds[name] = { datatype, shape: [rows.length, ...dims], data: [] };
  return feeds;
}
