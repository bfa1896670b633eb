import { type Graph, type GraphTensorSpec, readGraph } from "../backends/onnx/graph.ts";
import { invalid, quote } from "../base/status.ts";
import type { Choices, Task } from "./choices.ts";
import { type HubFiles, type JsonFields, readJson } from "./files.ts";
import { embeddingHead, type Head, labelsOf, type StepParameters, scoringHead } from "./head.ts";
import { ggufAdvice } from "./quants.ts";
import type { HubReport } from "./report.ts";
import { MODULES_FILE, readSentenceSettings, type SentenceSettings } from "./sentence-settings.ts";
import { exportAdvice, findBeside, findWeights, type Weights } from "./weights.ts";

/** All that a pipeline is made from. */
export interface PipelinePlan {
  readonly task: Task;
  readonly weights: Weights;
  /** By the name that the tokenizer step knows: the path in the hub model. */
  readonly tokenizerFiles: ReadonlyMap<string, string>;
  readonly inputs: readonly GraphTensorSpec[];
  readonly padId: number;
  readonly tokenizer: StepParameters;
  readonly head: Head;
}

/** Finds the model that this one is a conversion of, given its config.json. */
export type FindOriginal = (config: JsonFields) => Promise<HubFiles | undefined>;

export const TOKEN_INPUTS = ["input_ids", "attention_mask", "token_type_ids", "position_ids"];
const SERVED = "Despina makes pipelines for text embeddings, text classification and reranking.";
const TASKS_BY_TAG: ReadonlyMap<string, Task> = new Map([
  ["feature-extraction", "embedding"],
  ["sentence-similarity", "embedding"],
  ["text-classification", "classification"],
  ["text-ranking", "reranking"],
]);
/** A tag, or an architecture. */
const GENERATES_TEXT = /^(text-generation|image-text-to-text)$|ForCausalLM$|LMHeadModel$/;
const DEFAULT_MAX_TOKENS = 512;
/** Tokenizers without a limit give 1e30. */
const NO_LIMIT = 1e6;
/** Their positions start after the padding's. */
const OFFSET_POSITIONS = /roberta|camembert|mpnet/;

/** Reads the small files first, so that a model that cannot be served costs no large download. */
export async function planPipeline(
  files: HubFiles,
  findOriginal: FindOriginal,
  choices: Choices,
  report: HubReport,
): Promise<PipelinePlan> {
  const weights = findWeights(files, choices.onnxFile);
  const beside = (name: string): string => findBeside(files, weights, name);
  const config = await readJson(files, beside("config.json"));
  const task = choices.task ?? taskOf(files, config);
  if (!weights) throw invalid(`${files.label} has no ONNX weights. ${exportAdvice(files, task)}`);
  const tokenizerFiles = new Map(
    ["tokenizer.json", "tokenizer_config.json"].map((name) => [name, beside(name)]),
  );
  for (const [name, path] of tokenizerFiles) if (!files.paths.includes(path)) tokenizerFiles.delete(name);
  if (!tokenizerFiles.has("tokenizer.json")) {
    throw invalid(`${files.label} has no tokenizer.json. ${exportAdvice(files, task)}`);
  }
  const tokenizerConfig = await readJson(files, beside("tokenizer_config.json"));
  const original =
    task === "embedding" && !files.paths.includes(MODULES_FILE) && (await findOriginal(config));
  const settings = await readSentenceSettings(original || files);
  if (original && settings.pooling.length > 0)
    report.info(`taking the pooling and length of ${original.label}`);

  const graph = await readGraph(await files.locate(weights.graph), new AbortController().signal);
  const inputs = tokenInputs(graph, files, task);
  const facts = { files, graph, config, settings };
  return {
    task,
    weights,
    tokenizerFiles,
    inputs,
    padId: typeof config.pad_token_id === "number" ? Math.max(config.pad_token_id, 0) : 0,
    tokenizer: {
      max_tokens: maxTokens(settings, tokenizerConfig, config),
      ...(settings.lowercase && { lowercase: true }),
      ...(settings.prompt && { prompt: settings.prompt }),
    },
    head: task === "embedding" ? embeddingHead(facts, report) : scoringHead(facts, task),
  };
}

function taskOf(files: HubFiles, config: JsonFields): Task {
  const [architecture = ""] = [config.architectures ?? ""].flat().map(String);
  const tagged = TASKS_BY_TAG.get(files.pipelineTag ?? "");
  if (files.paths.includes(MODULES_FILE) && tagged !== "reranking" && !/Classification/.test(architecture)) {
    return "embedding";
  }
  if (architecture.endsWith("ForSequenceClassification") && tagged !== "embedding") {
    return labelsOf(config).length === 1 ? "reranking" : "classification";
  }
  if (tagged) return tagged;
  if (!files.pipelineTag && !/For[A-Z]|LMHead/.test(architecture)) return "embedding";
  const kind = files.pipelineTag ?? architecture;
  if (GENERATES_TEXT.test(kind)) {
    throw invalid(
      `${files.label} is a model for ${quote(kind)}. ${ggufAdvice(files)} ` +
        "If it is meant for embeddings, classification or reranking, say so with --task.",
    );
  }
  throw invalid(
    `${files.label} is a model for ${quote(kind)}. ${SERVED} ` +
      "If it is one of those, say so with --task; otherwise serve it as a .onnx file or from a Python model.",
  );
}

function tokenInputs({ inputs }: Graph, files: HubFiles, task: Task): GraphTensorSpec[] {
  const fits = ({ name, datatype, shape }: GraphTensorSpec): boolean =>
    TOKEN_INPUTS.includes(name) &&
    (datatype === "INT64" || datatype === "INT32") &&
    (shape?.length ?? 2) === 2;
  const required = inputs.filter((input) => !input.optional || fits(input));
  const odd = required.find((input) => !fits(input));
  if (odd || !required.some(({ name }) => name === "input_ids")) {
    throw invalid(
      `the ONNX file of ${files.label} takes ${quote(odd?.name ?? "no input_ids")}, which no tokenizer gives. ${SERVED}`,
    );
  }
  if (required.some(({ shape }) => shape?.some((size) => size > 0))) {
    throw invalid(
      `the ONNX file of ${files.label} has a fixed batch size or length. ${exportAdvice(files, task)}`,
    );
  }
  return required;
}

function maxTokens(settings: SentenceSettings, tokenizer: JsonFields, config: JsonFields): number {
  const limit = (value: unknown): number =>
    Number.isInteger(value) && Number(value) > 0 && Number(value) < NO_LIMIT ? Number(value) : Infinity;
  const offset = OFFSET_POSITIONS.test(String(config.model_type)) ? 2 : 0;
  const positions = limit(config.max_position_embeddings ?? config.n_positions) - offset;
  const least = Math.min(limit(settings.maxTokens ?? tokenizer.model_max_length), positions);
  return least === Infinity ? DEFAULT_MAX_TOKENS : least;
}
