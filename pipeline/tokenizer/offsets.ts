// Finds where tokens lie in a text, which @huggingface/tokenizers does not say. Each character is normalised by
// itself, and the tokens are matched with the result, byte by byte.
import type { Tokenizer } from "@huggingface/tokenizers";
import type { Normalizer } from "./normalizers.ts";

/** In UTF-16 units. */
export type Span = readonly [start: number, end: number];

/** What matters here of tokenizer.json. */
interface Description {
  readonly added_tokens: readonly { readonly content: string }[];
  readonly pre_tokenizer: unknown;
  readonly post_processor: unknown;
  readonly model: {
    readonly byte_fallback?: boolean;
    readonly continuing_subword_prefix?: string | null;
    readonly end_of_word_suffix?: string | null;
  };
}

/** A normalised text, with one character for each byte, and where each byte came from. */
interface Traced {
  bytes: string;
  readonly spans: Span[];
}

/** A character with whatever a normalizer may join to it. */
const CLUSTER = /.[\p{M}\p{Grapheme_Extend}\u1160-\u11ff]*/gsu;
/** How far a token is looked for, past what the tokenizer has dropped. */
const MAX_SKIPPED_BYTES = 64;
/** A byte-level vocabulary writes these bytes as the characters from U+0100 on, and the others as in Latin-1. */
const UNPRINTABLE = Array.from({ length: 256 }, (_, byte) => String.fromCharCode(byte)).filter((byte) =>
  /[^!-~\xa1-\xac\xae-\xff]/.test(byte),
);

export function locator(
  tokenizer: Tokenizer,
  description: Description,
): (text: string, spellings: readonly string[]) => Span[] {
  const splitting = JSON.stringify(description.pre_tokenizer);
  const isByteLevel = splitting.includes('"ByteLevel"');
  const dropsSpaces = /"(BertPreTokenizer|Whitespace|WhitespaceSplit)"/.test(splitting);
  const joinsSpaces = tokenizer.normalizer?.normalize("a  a").endsWith("a a");
  const trims = JSON.stringify(description.post_processor).includes('"trim_offsets":true');
  const added = new Set(description.added_tokens.map(({ content }) => content));
  const stages = localStages(tokenizer.normalizer);
  const bytesOf = (text: string): string =>
    Buffer.from(isByteLevel ? text : text.replaceAll("▁", " ")).toString("latin1");

  function trace(text: string): Traced {
    const known = new Map<string, string>();
    const normalized = (part: string): string => {
      let bytes = known.get(part);
      if (bytes === undefined) {
        const result = stages.reduce((each, stage) => stage.normalize(each), part);
        bytes = bytesOf(dropsSpaces ? result.replace(/\s/g, "") : result);
        known.set(part, bytes);
      }
      return bytes;
    };
    const traced: Traced = { bytes: "", spans: [] };
    let last = "";
    for (const { 0: cluster, index } of text.matchAll(CLUSTER)) {
      const characters = [...cluster];
      const whole = normalized(cluster);
      // As in Python's tokenizers, what is made of several characters lies where the first does.
      const isJoined = characters.map(normalized).join("") !== whole;
      let start = index;
      for (const part of characters) {
        const bytes = isJoined ? (start === index ? whole : "") : normalized(part);
        const span: Span = [start, start + part.length];
        if (joinsSpaces && bytes === " " && last === " ") traced.spans.pop();
        else traced.bytes += bytes;
        last = bytes || last;
        for (let count = bytes.length; count > 0; count--) traced.spans.push(span);
        start = span[1];
      }
    }
    return traced;
  }

  function surfaceOf(spelling: string): string {
    const {
      byte_fallback,
      continuing_subword_prefix: prefix,
      end_of_word_suffix: suffix,
    } = description.model;
    if (added.has(spelling)) return trace(spelling).bytes;
    if (byte_fallback && /^<0x[0-9A-F]{2}>$/.test(spelling))
      return String.fromCharCode(Number(spelling.slice(1, -1)));
    let bare = prefix && spelling.startsWith(prefix) ? spelling.slice(prefix.length) : spelling;
    if (suffix && bare.endsWith(suffix)) bare = bare.slice(0, -suffix.length);
    return isByteLevel
      ? Array.from(bare, (each) => UNPRINTABLE[each.charCodeAt(0) - 256] ?? each).join("")
      : bytesOf(bare);
  }

  return (text, spellings) => {
    const { bytes, spans } = trace(text);
    const spanAt = (at: number): Span => spans[at] ?? [text.length, text.length];
    let at = 0;
    return spellings.map((spelling): Span => {
      const surface = surfaceOf(spelling);
      const word = surface.replace(/^ +/, "");
      const ownSpaces = surface.length - word.length;
      // A tokenizer may have added a space, or dropped some.
      let spaces = 0;
      for (; bytes[at] === " " && (word || spaces < ownSpaces); at++) spaces++;
      const skipped = bytes.slice(at, at + MAX_SKIPPED_BYTES + word.length).indexOf(word);
      const first = skipped > 0 ? at + skipped : at - (trims ? 0 : Math.min(spaces, ownSpaces));
      if (skipped >= 0) at += skipped + word.length;
      // It is not in the text, so it stands for the next character.
      else for (const span = spans[at]; span && spans[at] === span; ) at++;
      if (at > first) return [spanAt(first)[0], spanAt(at - 1)[1]];
      return trims ? [spanAt(at)[0], spanAt(at)[0]] : spanAt(at);
    });
  };
}

/** Gives an offset in other units. It walks from the last offset, so ask in order. */
export function converter(text: string, units: "bytes" | "code points"): (offset: number) => number {
  const measure = (part: string): number => (units === "bytes" ? Buffer.byteLength(part) : codePoints(part));
  let [last, count] = [0, 0];
  return (offset) => {
    count += offset >= last ? measure(text.slice(last, offset)) : -measure(text.slice(offset, last));
    last = offset;
    return count;
  };
}

function codePoints(text: string): number {
  return text.replace(/[\ud800-\udbff]/g, "").length;
}

/** Without those that act on the ends of a text. */
function localStages(normalizer: Normalizer | null): Normalizer[] {
  if (!normalizer || ["Strip", "Prepend"].includes(normalizer.config.type)) return [];
  return normalizer.normalizers?.flatMap(localStages) ?? [normalizer];
}
