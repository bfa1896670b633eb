// Adds truncation to @huggingface/tokenizers.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Tokenizer } from "@huggingface/tokenizers";
import { correct } from "./normalizers.ts";

export interface Encoding {
  readonly ids: number[];
  readonly types: number[];
}

export type Encode = (text: string, pair: string | undefined) => Encoding;

/** A first guess at how much of a long text fills the model. */
const CHARACTERS_A_TOKEN = 8;
/** Cutting a text can change the tokens of the word that is cut, so the cut stays this far away. */
const SPARE_TOKENS = 128;
/** Bounds the work for a text that gives few tokens, such as one endless word. */
const MAX_CHARACTERS = 1 << 20;

/** Texts are cut to `maxTokens`, which counts the special tokens too. */
export async function loadEncoder(directory: string, maxTokens: number): Promise<Encode> {
  const read = async (name: string): Promise<string> =>
    new TextDecoder().decode(await readFile(join(directory, name)));
  const description = JSON.parse(await read("tokenizer.json"));
  const config = await read("tokenizer_config.json").catch(() => "");
  const keepsEnd = /"truncation_side"\s*:\s*"left"/.test(config);
  const tokenizer = new Tokenizer(description, {});
  correct(tokenizer.normalizer);

  const frame = (first: string[], second: string[] | null): { tokens: string[]; token_type_ids?: number[] } =>
    tokenizer.post_processor?.(first, second, true) ?? { tokens: [...first, ...(second ?? [])] };
  const room = {
    single: maxTokens - frame([], null).tokens.length,
    pair: maxTokens - frame([], []).tokens.length,
  };
  if (!Number.isInteger(maxTokens) || room.single < 1) {
    throw new Error("the parameter max_tokens must be a whole number that leaves room for text");
  }
  const cut = <T extends string | string[]>(whole: T, length: number): T =>
    (keepsEnd ? whole.slice(Math.max(whole.length - length, 0)) : whole.slice(0, length)) as T;

  function tokensOf(text: string): string[] {
    for (let length = (maxTokens + SPARE_TOKENS) * CHARACTERS_A_TOKEN; ; length *= 4) {
      const tokens = tokenizer.tokenize(cut(text, Math.min(length, MAX_CHARACTERS)));
      if (length >= Math.min(text.length, MAX_CHARACTERS) || tokens.length >= maxTokens + SPARE_TOKENS)
        return tokens;
    }
  }

  return (text, pair) => {
    const first = tokensOf(text);
    const second = pair === undefined ? null : tokensOf(pair);
    const [kept, keptOfSecond] = second ? shares(first.length, second.length, room.pair) : [room.single, 0];
    const { tokens, token_type_ids: types } = frame(cut(first, kept), second && cut(second, keptOfSecond));
    const ids = tokens.map((token) => tokenizer.token_to_id(token) ?? tokenizer.model?.unk_token_id ?? 0);
    // RoBERTa has one type of token only, in pairs too.
    const hasTypes = types && description.post_processor.type !== "RobertaProcessing";
    return { ids, types: hasTypes ? types : ids.map(() => 0) };
  };
}

/** The longer text of a pair loses tokens first. */
function shares(first: number, second: number, room: number): [number, number] {
  const shorter = Math.min(first, second, Math.floor(room / 2));
  return first > second ? [room - shorter, shorter] : [shorter, room - shorter];
}
