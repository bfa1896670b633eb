import { join } from "node:path";
import { invalid, quote } from "../base/status.ts";
import { fieldsOf, type HubFiles, type JsonFields, readJson } from "./files.ts";
import type { HubReport } from "./report.ts";

/** What follows the pooling. */
export type Stage =
  | { readonly kind: "Normalize" }
  | { readonly kind: "Dense"; readonly path: string; readonly config: JsonFields };

/** How sentence-transformers runs a model. */
export interface SentenceSettings {
  /** Their results are joined in this order. */
  readonly pooling: readonly string[];
  /** The elements of a token's vector, as the pooling states them. */
  readonly tokenWidth: unknown;
  readonly stages: readonly Stage[];
  /** The elements that are kept at the very end. */
  readonly truncateDim: number | undefined;
  readonly maxTokens: unknown;
  readonly lowercase: boolean;
  /** Goes before a text that names no other. */
  readonly prompt: string;
  /** By name. */
  readonly prompts: ReadonlyMap<string, string>;
  /** Whether a prompt's tokens stay out of the pooling. */
  readonly skipsPrompt: boolean;
  /** Whether a text goes through the chat template, as a message. */
  readonly isChat: boolean;
  /** For a cross-encoder: the name of a PyTorch class. */
  readonly activation: unknown;
  /** A stage that the pipeline lacks. It does no harm if the ONNX file holds the whole model. */
  readonly unsupported: string | undefined;
}

export const MODULES_FILE = "modules.json";

/** By the flag of each, in the order in which sentence-transformers joins them. */
const POOLINGS: ReadonlyMap<string, string> = new Map([
  ["pooling_mode_cls_token", "cls"],
  ["pooling_mode_max_tokens", "max"],
  ["pooling_mode_mean_tokens", "mean"],
  ["pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"],
  ["pooling_mode_weightedmean_tokens", "weightedmean"],
  ["pooling_mode_lasttoken", "lasttoken"],
]);
/** Early releases named the file after the architecture. The first that says anything counts. */
const TRANSFORMER_FILES = [
  "bert",
  "roberta",
  "distilbert",
  "camembert",
  "albert",
  "xlm-roberta",
  "xlnet",
].map((architecture) => `sentence_${architecture}_config.json`);

interface Module {
  readonly kind: string;
  readonly path: string;
}

export async function readSentenceSettings(files: HubFiles): Promise<SentenceSettings> {
  const modules: Module[] = Object.values(await readJson(files, MODULES_FILE))
    .map(fieldsOf)
    .map(({ type, path }) => ({ kind: String(type).replace(/^.*\./, ""), path: String(path ?? "") }));
  const fileOf = async (kind: string, names: readonly string[]): Promise<JsonFields> => {
    const module = modules.find((each) => each.kind === kind);
    for (const name of names) {
      const fields = module ? await readJson(files, join(module.path, name)) : {};
      if (Object.keys(fields).length > 0) return fields;
    }
    return {};
  };
  const transformer = await fileOf("Transformer", TRANSFORMER_FILES);
  const pooling = await fileOf("Pooling", ["config.json"]);
  const general = await readJson(files, "config_sentence_transformers.json");
  const prompts = new Map(
    Object.entries(fieldsOf(general.prompts)).map(([name, text]) => [name, String(text ?? "")]),
  );
  return {
    pooling: poolingOf(pooling, files),
    tokenWidth: pooling.embedding_dimension ?? pooling.word_embedding_dimension,
    ...(await readStages(files, modules)),
    truncateDim: sizeOf(general.truncate_dim),
    maxTokens: transformer.max_seq_length,
    lowercase: transformer.do_lower_case === true,
    prompt: prompts.get(String(general.default_prompt_name)) ?? "",
    prompts,
    skipsPrompt: pooling.include_prompt === false && [...prompts.values()].some(Boolean),
    isChat: "message" in fieldsOf(transformer.modality_config),
    activation: general.activation_fn,
  };
}

/** The elements of an embedding, or -1 if the files do not say. `tokenWidth` is that of the network itself. */
export function embeddingWidthOf(settings: SentenceSettings, tokenWidth: unknown): number {
  const [width, ...rivals] = new Set([tokenWidth, settings.tokenWidth].flatMap((each) => sizeOf(each) ?? []));
  const pooled = width && rivals.length === 0 ? width * Math.max(settings.pooling.length, 1) : undefined;
  const dense = settings.stages.findLast((stage) => stage.kind === "Dense");
  const whole = dense ? sizeOf(dense.config.out_features) : pooled;
  return whole && !settings.unsupported ? Math.min(whole, settings.truncateDim ?? whole) : -1;
}

function sizeOf(value: unknown): number | undefined {
  return Number.isInteger(value) && Number(value) > 0 ? Number(value) : undefined;
}

async function readStages(
  files: HubFiles,
  modules: readonly Module[],
): Promise<Pick<SentenceSettings, "stages" | "unsupported">> {
  const stages: Stage[] = [];
  let unsupported: string | undefined;
  let isPooled = false;
  for (const { kind, path } of modules) {
    const config = kind === "Dense" ? await readJson(files, join(path, "config.json")) : {};
    const takesEmbedding = [config.module_input_name, config.module_output_name].every(
      (name) => (name ?? "sentence_embedding") === "sentence_embedding",
    );
    if (kind === "Pooling") isPooled = true;
    else if (kind === "Normalize") stages.push({ kind });
    else if (kind === "Dense" && isPooled && takesEmbedding) stages.push({ kind, path, config });
    // Dropout acts only in training.
    else if (kind !== "Transformer" && kind !== "Dropout") unsupported ??= kind;
  }
  return { stages, unsupported };
}

function poolingOf(config: JsonFields, files: HubFiles): string[] {
  const flagged = [...POOLINGS].filter(([flag]) => config[flag] === true).map(([, mode]) => mode);
  const modes = config.pooling_mode ? [config.pooling_mode].flat().map(String) : flagged;
  const unknown = modes.find((mode) => ![...POOLINGS.values()].includes(mode));
  if (unknown === undefined) return modes;
  throw invalid(
    `${files.label} pools by ${quote(unknown)}, and Despina by ${[...POOLINGS.values()].join(", ")}.`,
  );
}

/** For a model without these files. In a decoder, only the last token has seen the whole text. */
export function guessPooling(files: HubFiles, isDecoder: boolean, report: HubReport): string {
  report.warn(
    `${files.label} does not say how to pool its tokens, so this takes ${isDecoder ? "the last" : "their mean"}, normalised. ` +
      "To change that, run despina pull and edit the parameters of the last step.",
  );
  return isDecoder ? "lasttoken" : "mean";
}
