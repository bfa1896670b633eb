/** What a model's config.json says. */
import { fieldsOf, type JsonFields } from "./files.ts";
import type { SentenceSettings } from "./sentence-settings.ts";

/** Of a text that is read in windows: about 40 of BERT's. */
export const MAX_TEXT_TOKENS = 16_384;
const DEFAULT_MAX_TOKENS = 512;
/** Tokenizers without a limit give 1e30. */
const NO_LIMIT = 1e6;
/** Their positions start after the padding's. */
const OFFSET_POSITIONS = /roberta|camembert|mpnet/;

export function architectureOf(config: JsonFields): string {
  return String([config.architectures ?? ""].flat()[0] ?? "");
}

export function isDecoder(config: JsonFields): boolean {
  return /ForCausalLM$|LMHeadModel$/.test(architectureOf(config));
}

/** Whether its head gives one score for a text or a pair, as that of a reranker does. */
export function givesOneScore(config: JsonFields): boolean {
  return architectureOf(config).endsWith("ForSequenceClassification") && labelsOf(config).length === 1;
}

/** The elements of a token's vector, under any of its names. */
export function tokenWidthOf(config: JsonFields): unknown {
  return config.word_embed_proj_dim ?? config.hidden_size ?? config.d_model ?? config.dim ?? config.n_embd;
}

/** Without `id2label`, transformers has two. */
export function labelsOf(config: JsonFields): string[] {
  const names = fieldsOf(config.id2label);
  const length = Object.keys(names).length || (config.num_labels === 1 ? 1 : 2);
  return Array.from({ length }, (_, index) =>
    String(names[index] ?? `LABEL_${index}`).replace(/[\r\n]+/g, " "),
  );
}

/** What turns `width` logits into scores, as transformers chooses it. */
export function activationOf(config: JsonFields, width: number): "none" | "softmax" | "sigmoid" {
  if (config.problem_type === "regression") return "none";
  return width > 1 && config.problem_type !== "multi_label_classification" ? "softmax" : "sigmoid";
}

export function maxTokensOf(config: JsonFields, tokenizer: JsonFields, settings: SentenceSettings): number {
  const limit = (value: unknown): number =>
    Number.isInteger(value) && Number(value) > 0 && Number(value) < NO_LIMIT ? Number(value) : Infinity;
  const offset = OFFSET_POSITIONS.test(String(config.model_type)) ? 2 : 0;
  const positions = limit(config.max_position_embeddings ?? config.n_positions) - offset;
  const least = Math.min(limit(settings.maxTokens ?? tokenizer.model_max_length), positions);
  return least === Infinity ? DEFAULT_MAX_TOKENS : least;
}
