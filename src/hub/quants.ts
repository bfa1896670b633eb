import { basename } from "node:path";
import { type GgufModel, ggufModels, quantIn } from "../backends/llama/gguf-models.ts";
import { invalid, quote } from "../base/status.ts";
import type { HubFiles } from "./files.ts";

type Listing = Pick<HubFiles, "label" | "name" | "paths">;

/** Four bits are the usual trade of quality for memory. More come next, and fewer only where nothing else is. */
const PREFERRED = [
  "Q4_K_M Q4_K Q4_K_L Q4_K_XL Q4_K_S IQ4_NL IQ4_XS MXFP4 MXFP4_MOE Q4_0 Q4_1",
  "Q5_K_M Q5_K Q5_K_L Q5_K_XL Q5_K_S Q5_0 Q5_1 Q6_K Q6_K_L Q6_K_XL Q8_0 Q8_K_XL",
  "Q3_K_XL Q3_K_L Q3_K_M Q3_K IQ3_M Q3_K_S IQ3_S IQ3_XS IQ3_XXS F16 FP16 BF16 F32 FP32",
  "Q2_K_XL Q2_K_L Q2_K IQ2_M",
].flatMap((line) => line.split(" "));
const MAX_NAMED = 40;
/** Files that were cut by bytes, from before llama.cpp could read a split model. */
const CUT_PIECE = /\.gguf(\.part\d+of\d+|-split-[a-z]+)$/;

export function ggufAdvice({ name }: Pick<HubFiles, "name">): string {
  return (
    `A language model is served from a GGUF repository. Search the hub for ${quote(`${name.replace(/[-_.]gguf$/i, "")}-GGUF`)}, ` +
    "or see Quantizations on the model's page."
  );
}

export function offersGguf(paths: readonly string[]): boolean {
  return ggufModels(paths).length > 0 || paths.some((path) => CUT_PIECE.test(path));
}

/** `wanted` is a quantisation or a file's name. Without it, the most usual quantisation is taken. */
export function chooseQuant(files: Listing, wanted: string | undefined): GgufModel {
  const models = ggufModels(files.paths);
  const found = withoutCopies(
    wanted === undefined ? preferred(models, files) : matching(models, wanted),
    files,
  );
  const [model, rival] = found;
  if (!model) throw invalid(absence(files, models, wanted));
  if (rival) {
    const which = wanted === undefined ? "" : ` that match ${quote(wanted)}`;
    throw invalid(`${files.label} has several models${which}. ${choiceOf(found, models)}`);
  }
  const [missing] = missingParts(model, files);
  if (missing) throw invalid(`${files.label} lacks the part ${quote(missing)}. Choose another model.`);
  return model;
}

/** The shortest text that picks each of `models` out of `all`. */
export function namesOf(models: readonly GgufModel[], all: readonly GgufModel[]): string {
  const names = models.map(({ quant, name, parts }) => {
    const rivals = all.filter((other) => other.quant === quant && other.parts[0] !== parts[0]);
    const isCopy = (other: GgufModel): boolean => other.name === name && other.parts.length !== parts.length;
    return quant !== undefined && rivals.every(isCopy) ? quant : parts[0];
  });
  const sorted = [...new Set(names)].sort();
  const more = sorted.length > MAX_NAMED ? ` and ${sorted.length - MAX_NAMED} more` : "";
  return sorted.slice(0, MAX_NAMED).join(", ") + more;
}

function preferred(models: readonly GgufModel[], files: Listing): readonly GgufModel[] {
  const whole = models.filter((model) => missingParts(model, files).length === 0);
  const best = PREFERRED.find((type) => whole.some((model) => typeOf(model) === type));
  return best === undefined ? models : matching(whole, best);
}

/** By the first rule that finds any, so `Q4_K_M` is that file even where there is a `UD-Q4_K_M`. */
function matching(models: readonly GgufModel[], wanted: string): GgufModel[] {
  const upper = wanted.toUpperCase();
  const is = (text: string | undefined): boolean => text?.toUpperCase() === upper;
  const words = (text: string): string => `-${text.toUpperCase().replace(/[./]/g, "-")}-`;
  const rules: ((model: GgufModel) => boolean)[] = [
    ({ parts }) => parts.includes(wanted),
    ({ parts }) => parts.some((part) => is(part) || is(basename(part))),
    ({ quant }) => is(quant),
    (model) => is(typeOf(model)),
    // For publishers' own marks, and for one of several sizes, as in `7B-Q4_0`.
    ({ parts }) => !is(quantIn(wanted)) && words(parts[0]).includes(words(wanted)),
  ];
  return rules.map((rule) => models.filter(rule)).find((found) => found.length > 0) ?? [];
}

/** Some publishers offer one model both whole and split. The one with the fewest parts is kept. */
function withoutCopies(models: readonly GgufModel[], files: Listing): GgufModel[] {
  const cost = (model: GgufModel): number =>
    missingParts(model, files).length > 0 ? Infinity : model.parts.length;
  return models.filter(
    (model) =>
      !models.some(
        (other) =>
          other.name === model.name && other.parts.length !== model.parts.length && cost(other) < cost(model),
      ),
  );
}

function typeOf({ quant }: GgufModel): string | undefined {
  return quant?.replace(/^.*-/, "");
}

function missingParts({ parts }: GgufModel, { paths }: Listing): string[] {
  return parts.filter((part) => !paths.includes(part));
}

function absence(files: Listing, models: readonly GgufModel[], wanted: string | undefined): string {
  const cut = files.paths.filter((path) => CUT_PIECE.test(path));
  const piece = cut.find((path) => {
    const whole = ggufModels([path.replace(CUT_PIECE, ".gguf")]);
    return wanted === undefined || matching(whole, wanted).length > 0;
  });
  if (piece) {
    return (
      `${files.label} has that model only in pieces, such as ${quote(piece)}. ` +
      "Download them, join them with cat, and serve the file."
    );
  }
  if (wanted === undefined || models.length === 0)
    return `${files.label} has no GGUF model. ${ggufAdvice(files)}`;
  return `${files.label} has no model ${quote(wanted)}. ${choiceOf(models, models)}`;
}

function choiceOf(models: readonly GgufModel[], all: readonly GgufModel[]): string {
  return `Choose one, as in hf:OWNER/NAME:QUANT, from ${namesOf(models, all)}`;
}
