import { basename } from "node:path";

/** One model among the files of a repository or a folder. */
export interface GgufModel {
  /** Its file, or all the parts that it should have, in order. */
  readonly parts: readonly [string, ...string[]];
  /** Its file's name, without the part's number and the extension. */
  readonly name: string;
  /** As the publisher marks it, such as `UD-Q4_K_XL`. */
  readonly quant: string | undefined;
}

export const GGUF = /\.gguf$/i;
const PART = /^(.*)-(\d{5})-of-(\d{5})\.gguf$/s;
const PART_NUMBER = /-\d{5}-of-\d{5}$/;
const TYPE = /[IT]?Q\d(?:_[A-Z\d]{1,3})*|BF16|FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?/.source;
const QUANT = new RegExp(`(?<![A-Z\\d])(?:UD-|i1-)?(?:${TYPE})(?![A-Z\\d])`, "gi");
/** An image projector, a draft model for speculative decoding, or a hidden file. */
const COMPANION = /mmproj|^(mtp|eagle3)-|^\./i;

export function isGguf(path: string): boolean {
  return GGUF.test(path);
}

export function ggufName(path: string): string {
  return basename(path).replace(GGUF, "").replace(PART_NUMBER, "");
}

/** The last one counts: `X-F16.Q4_K_M` was made from F16 weights. */
export function quantIn(text: string): string | undefined {
  return text.match(QUANT)?.at(-1)?.toUpperCase().replace(/^I1-/, "i1-");
}

/** All the files of the model that this one is a part of, in order. */
function partsOf(path: string): string[] {
  const [, stem, , count] = PART.exec(path) ?? [];
  if (!Number(count)) return [path];
  const numbers = Array.from({ length: Number(count) }, (_, at) => String(at + 1).padStart(5, "0"));
  return numbers.map((number) => `${stem}-${number}-of-${count}.gguf`);
}

/** The model that a file is, or is any part of. */
export function ggufModelOf(path: string): GgufModel {
  const [first = path, ...rest] = partsOf(path);
  const name = ggufName(path);
  return { parts: [first, ...rest], name, quant: quantIn(name) ?? quantIn(path) };
}

/** Without the GGUF files that only go with a model. */
export function ggufModels(paths: readonly string[]): GgufModel[] {
  const models = new Map(
    paths
      .filter(isGguf)
      .map(ggufModelOf)
      .map((model) => [model.parts[0], model]),
  );
  // `X-imatrix-Q4_K_M` is a model that was made with an importance matrix, and `X-imatrix` is that matrix.
  return [...models.values()].filter(
    ({ name, quant }) => !COMPANION.test(name) && (quant !== undefined || !/imatrix/i.test(name)),
  );
}
