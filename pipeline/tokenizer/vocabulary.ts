// Loads @huggingface/tokenizers with the model's tokenizer.json.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Tokenizer } from "@huggingface/tokenizers";
import { correct, correctSplitting } from "./normalizers.ts";
import { locator } from "./offsets.ts";
import type { Split } from "./pieces.ts";

/** A special token, or the place of the first or second text. */
export type Slot = { readonly type: number } & (
  | { readonly id: number; readonly spelling: string }
  | { readonly text: number }
);

export interface Vocabulary {
  readonly split: Split;
  /** Slower. */
  readonly splitWithOffsets: Split;
  /** How the model wants a text, and a pair. */
  readonly single: readonly Slot[];
  readonly pair: readonly Slot[];
  /** The side that loses tokens unless a request says otherwise. */
  readonly side: "right" | "left";
  readonly unknownId: number | undefined;
  readonly specialIds: ReadonlySet<number>;
}

/** No vocabulary has them. */
const PLACEHOLDERS: readonly string[] = ["\0first", "\0second"];

export async function loadVocabulary(directory: string, lowercase: boolean): Promise<Vocabulary> {
  const read = async (name: string): Promise<string> =>
    new TextDecoder().decode(await readFile(join(directory, name)));
  const description = JSON.parse(await read("tokenizer.json"));
  const config = await read("tokenizer_config.json").catch(() => "");
  if (lowercase)
    description.normalizer = {
      type: "Sequence",
      normalizers: [{ type: "Lowercase" }, description.normalizer],
    };
  const tokenizer = new Tokenizer(description, {});
  correct(tokenizer.normalizer);
  correctSplitting(tokenizer.pre_tokenizer);
  replaceWordPiece(tokenizer);
  const locate = locator(tokenizer, description);
  const unknownId = tokenizer.model?.unk_token_id;
  const idOf = (spelling: string): number => tokenizer.token_to_id(spelling) ?? unknownId ?? 0;

  const splitter =
    (withOffsets: boolean): Split =>
    (text, from, to) => {
      const part = text.slice(from, to);
      const spellings: string[] = tokenizer.tokenize(part);
      const spans = withOffsets ? locate(part, spellings) : [];
      return spellings.map((spelling, at) => {
        const span = spans[at];
        return { id: idOf(spelling), spelling, start: from + (span?.[0] ?? 0), end: from + (span?.[1] ?? 0) };
      });
    };

  function slotsOf(first: string[], second: string[] | null): Slot[] {
    const framed = tokenizer.post_processor?.(first, second, true) ?? { tokens: first, tokens_pair: second };
    const types = "token_type_ids" in framed ? framed.token_type_ids : undefined;
    // RoBERTa has one type of token only, in pairs too.
    const hasTypes = description.post_processor?.type !== "RobertaProcessing";
    return [...framed.tokens, ...(framed.tokens_pair ?? [])].map((spelling, at) => {
      const type = (hasTypes && types?.[at]) || 0;
      const text = PLACEHOLDERS.indexOf(spelling);
      return text < 0 ? { type, id: idOf(spelling), spelling } : { type, text };
    });
  }

  const added = [...tokenizer.get_added_tokens_decoder().values()];
  return {
    split: splitter(false),
    splitWithOffsets: splitter(true),
    single: slotsOf(PLACEHOLDERS.slice(0, 1), null),
    pair: slotsOf(PLACEHOLDERS.slice(0, 1), PLACEHOLDERS.slice(1)),
    side: /"truncation_side"\s*:\s*"left"/.test(config) ? "left" : "right",
    unknownId,
    specialIds: new Set(added.filter(({ special }) => special).map(({ id }) => id)),
  };
}

/**
 * The library's takes time in the cube of a word's length. And for a word that it cannot spell it gives "[UNK]",
 * where the word itself has the same id and can be located.
 */
function replaceWordPiece({ model }: Tokenizer): void {
  if (!model || !("max_input_chars_per_word" in model)) return;
  const known: ReadonlyMap<string, number> = model.tokens_to_ids;
  const prefix: string = model.config.continuing_subword_prefix ?? "##";
  const longest = [...known.keys()].reduce((most, { length }) => Math.max(most, length), 0);
  const spell = (word: string): string[] => {
    if ([...word].length > model.max_input_chars_per_word) return [word];
    const parts: string[] = [];
    for (let start = 0; start < word.length; ) {
      const lead = start > 0 ? prefix : "";
      let end = Math.min(start + longest, word.length);
      while (end > start && !known.has(lead + word.slice(start, end))) end--;
      if (end === start) return [word];
      parts.push(lead + word.slice(start, end));
      start = end;
    }
    return parts;
  };
  model.encode = (words: string[]) => words.flatMap(spell);
}
