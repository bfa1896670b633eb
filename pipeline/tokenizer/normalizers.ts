// Where the normalizers and pre-tokenizers of @huggingface/tokenizers differ from those that models are trained with.

/** An object of the library, with its part of tokenizer.json. */
export interface Normalizer {
  readonly config: {
    readonly type: string;
    readonly lowercase?: boolean;
    readonly handle_chinese_chars?: boolean;
    readonly precompiled_charsmap?: string | null;
  };
  readonly normalizers?: readonly (Normalizer | null)[];
  normalize(text: string): string;
}

interface PreTokenizer {
  readonly config?: { readonly type: string; readonly individual_digits?: boolean };
  readonly tokenizers?: readonly (PreTokenizer | null)[];
  pattern?: RegExp;
}

const RARE_IDEOGRAPHS = /[\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu;
/** A character with its marks. Only those of under six bytes matter, and for them this is a grapheme. */
const CLUSTER = /\r\n|\P{Cc}(?:\p{Grapheme_Extend}|\p{Mc}|\u200d)*|./gsu;
const LONGEST_CLUSTER_BYTES = 5;

export function correct(normalizer: Normalizer | null): void {
  if (!normalizer) return;
  for (const stage of normalizer.normalizers ?? []) correct(stage);
  const { type, lowercase, handle_chinese_chars: spaces, precompiled_charsmap: table } = normalizer.config;
  const normalize = normalizer.normalize.bind(normalizer);
  if (table) {
    // The library has NFKC in the place of the model's table.
    normalizer.normalize = fromTable(Buffer.from(table, "base64"));
  } else if (type === "Lowercase" || type === "BertNormalizer") {
    // It gives a Greek word its final sigma, and misses the ideographs that take two UTF-16 units.
    normalizer.normalize = (text) => {
      const lowered = type === "Lowercase" || lowercase ? text.replaceAll("Σ", "σ") : text;
      return normalize(spaces ? lowered.replace(RARE_IDEOGRAPHS, " $& ") : lowered);
    };
  }
}

/** The library knows only the digits of ASCII. */
export function correctSplitting(stage: PreTokenizer | null): void {
  for (const each of stage?.tokenizers ?? []) correctSplitting(each);
  if (stage?.config?.type === "Digits")
    stage.pattern = stage.config.individual_digits ? /\P{N}+|\p{N}/gu : /\P{N}+|\p{N}+/gu;
}

/** SentencePiece's table: the size of a double-array trie, the trie, and strings that end in a zero. */
function fromTable(table: Buffer): (text: string) => string {
  const strings = table.subarray(4 + table.readUInt32LE(0));
  const unitAt = (index: number): number => table.readUInt32LE(4 + 4 * index);
  const offsetOf = (unit: number): number => (unit >>> 10) << ((unit & 0x200) >>> 6);

  /** For the shortest key that `text` begins with. */
  function replacement(text: string): string | undefined {
    let node = offsetOf(unitAt(0));
    for (const byte of Buffer.from(text)) {
      node ^= byte;
      const unit = unitAt(node);
      if (byte === 0 || (unit & 0x800000ff) !== byte) return undefined;
      node ^= offsetOf(unit);
      if (unit & 0x100) {
        const start = unitAt(node) & 0x7fffffff;
        return strings.toString("utf8", start, strings.indexOf(0, start));
      }
    }
    return undefined;
  }

  return (text) =>
    text.replace(CLUSTER, (cluster) => {
      const whole = Buffer.byteLength(cluster) <= LONGEST_CLUSTER_BYTES ? replacement(cluster) : undefined;
      return whole ?? Array.from(cluster, (character) => replacement(character) ?? character).join("");
    });
}
