import { join } from "node:path";
import { invalid, quote } from "../base/status.ts";
import { fieldsOf, type HubFiles, type JsonFields, readJson } from "./files.ts";

/** How sentence-transformers runs a model. */
export interface SentenceSettings {
  /** Their results are joined in this order. */
  readonly pooling: readonly string[];
  readonly normalize: boolean;
  readonly maxTokens: unknown;
  readonly lowercase: boolean;
  /** Goes before every text. */
  readonly prompt: string;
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
const KNOWN_STAGES = ["Transformer", "Pooling", "Normalize"];

export async function readSentenceSettings(files: HubFiles): Promise<SentenceSettings> {
  const modules = Object.values(await readJson(files, MODULES_FILE))
    .map(fieldsOf)
    .map(({ type, path }) => ({ stage: String(type).replace(/^.*\./, ""), path: String(path ?? "") }));
  const fileOf = (stage: string, name: string): Promise<JsonFields> | JsonFields => {
    const module = modules.find((each) => each.stage === stage);
    return module ? readJson(files, join(module.path, name)) : {};
  };
  const transformer = await fileOf("Transformer", "sentence_bert_config.json");
  const pooling = await fileOf("Pooling", "config.json");
  const general = await readJson(files, "config_sentence_transformers.json");
  const prompt = fieldsOf(general.prompts)[String(general.default_prompt_name)];
  const hasPrompt = typeof prompt === "string" && prompt !== "";
  const skipsPrompt = hasPrompt && pooling.include_prompt === false;
  return {
    pooling: poolingOf(pooling, files),
    normalize: modules.some(({ stage }) => stage === "Normalize"),
    maxTokens: transformer.max_seq_length,
    lowercase: transformer.do_lower_case === true,
    prompt: hasPrompt ? prompt : "",
    activation: general.activation_fn,
    unsupported:
      modules.find(({ stage }) => !KNOWN_STAGES.includes(stage))?.stage ??
      (skipsPrompt ? "Pooling without the prompt" : undefined),
  };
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
