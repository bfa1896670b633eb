import type { Graph, GraphTensorSpec } from "../../backends/onnx/graph.ts";
import { invalid } from "../../base/status.ts";
import { OWN_PARAMETERS, prefixOf } from "../../config/own-parameters.ts";
import { type Step, same, type Wires } from "../ensemble.ts";
import { type HubFiles, readJson } from "../files.ts";
import { input, lines, OPTIONAL, output, parameterLines } from "../folder.ts";
import { MAX_TEXT_TOKENS, maxTokensOf } from "../model-config.ts";
import { readSentenceSettings, type SentenceSettings } from "../sentence-settings.ts";
import type { Source } from "../source.ts";
import { dimsOf, graphStep, templates, typescriptConfig } from "./steps.ts";
import { type Cache, TOKEN_INPUTS, type TokenInputs, tokenInputs } from "./token-inputs.ts";
import { findBeside, OTHER_WEIGHTS, openGraph, type Weights } from "./weights.ts";

/** An ONNX graph that takes tokens, with its tokenizer. */
export interface TextModel extends TokenInputs {
  readonly weights: Weights;
  readonly graph: Graph;
  /** By the name that the tokenizer step knows: the path in the hub model. */
  readonly tokenizerFiles: ReadonlyMap<string, string>;
  readonly settings: SentenceSettings;
  readonly padId: number;
  readonly maxTokens: number;
}

type Reading = "at once" | "in windows";

const TOKENIZER_MODULES = [
  "model",
  "encoder",
  "feeds",
  "listing",
  "normalizers",
  "offsets",
  "pieces",
  "settings",
  "turns",
  "vocabulary",
  "windows",
];
/** Attention's memory grows with the batch, and with the square of its length. */
const MAX_BATCH_SIZE = 32;
const MAX_TOKENS_IN_BATCH = 8192;
/** On a CPU, sharing a batch saves a text about what six tokens cost, so more padding than this does not pay. */
const MAX_PADDING_PERCENT = 8;

/** `original` has the files of sentence-transformers, if this model lacks them. */
export async function readTextModel(source: Source, path: string, original?: HubFiles): Promise<TextModel> {
  const { files, config, report } = source;
  const beside = (name: string): string => findBeside(files, path, name);
  const tokenizerFiles = new Map(
    ["tokenizer.json", "tokenizer_config.json"].map((name) => [name, beside(name)]),
  );
  for (const [name, path] of tokenizerFiles) if (!files.paths.includes(path)) tokenizerFiles.delete(name);
  if (!tokenizerFiles.has("tokenizer.json"))
    throw invalid(`${files.label} has no tokenizer.json. ${OTHER_WEIGHTS}`);
  const tokenizerConfig = await readJson(files, beside("tokenizer_config.json"));
  const settings = await readSentenceSettings(original ?? files);
  if (settings.isChat)
    throw invalid(
      `${files.label} reads its texts through a chat template, which needs transformers. ${OTHER_WEIGHTS}`,
    );
  if (original && settings.pooling.length > 0)
    report.info(`taking the pooling and length of ${original.label}`);

  const opened = await openGraph(files, path);
  return {
    ...opened,
    ...tokenInputs(source, opened.graph),
    tokenizerFiles,
    settings,
    padId: typeof config.pad_token_id === "number" ? Math.max(config.pad_token_id, 0) : 0,
    maxTokens: maxTokensOf(config, tokenizerConfig, settings),
  };
}

/**
 * From the ensemble's `texts` to its `token_count`, and to what the graph `gives`. Reading "in windows" also gives
 * the ensemble a `document`.
 */
export function textSteps(
  model: TextModel,
  texts: Wires,
  gives: GraphTensorSpec,
  reading: Reading = "at once",
): Step[] {
  const tokens = same(...[...model.inputs, ...model.caches].map(({ name }) => name));
  return [tokenizerStep(model, texts, tokens, reading), encoderStep(model, tokens, gives)];
}

function tokenizerStep(model: TextModel, texts: Wires, tokens: Wires, reading: Reading): Step {
  const { tokenizerFiles, inputs, caches, padId, maxTokens, settings } = model;
  const hasWindows = reading === "in windows";
  const datatype = `${inputs[0]?.datatype}`;
  const parameters = {
    max_tokens: maxTokens,
    ...(hasWindows && { max_text_tokens: Math.max(MAX_TEXT_TOKENS, maxTokens) }),
    ...(settings.lowercase && { lowercase: true }),
    ...(settings.prompt && !hasWindows && { prompt: settings.prompt }),
    ...Object.fromEntries(Array.from(settings.prompts, ([name, text]) => [`prompt.${name}`, text])),
    pad_id: padId,
  };
  const empty = Object.fromEntries(caches.map(({ name, ...spec }) => [name, spec]));
  const folder = {
    "config.pbtxt": typescriptConfig(parameters, [
      input("text", "STRING"),
      ...["text_pair", "prompt_name", "truncate"].map((name) => input(name, "STRING", [1], OPTIONAL)),
      ...TOKEN_INPUTS.map((name) => output(name, datatype, [-1])),
      ...caches.map((cache) => declareCache(output, cache)),
      output("token_count", "INT32"),
      hasWindows ? output("document", "STRING") : output("prompt_length", "INT32"),
      output("tokens", "STRING"),
    ]),
    ...templates("tokenizer", TOKENIZER_MODULES),
    "1/graph.ts": lines(
      "/** What the ONNX model takes. */",
      `export const TOKENS = { datatype: "${datatype}", dims: [-1] } as const;`,
      "/** A decoder's inputs for the tokens of earlier runs, with the shape that holds none. */",
      `export const CACHES: Record<string, { datatype: "FP32" | "FP16"; dims: number[] }> = ${JSON.stringify(empty)};`,
    ),
    ...Object.fromEntries(Array.from(tokenizerFiles, ([name, path]) => [`1/${name}`, { hub: path }])),
  };
  const own = hasWindows ? ["document"] : settings.skipsPrompt ? ["prompt_length"] : [];
  return { role: "tokenizer", folder, inputs: texts, outputs: { ...tokens, ...same("token_count", ...own) } };
}

function declareCache(declare: typeof input, { name, datatype, dims }: Cache): string {
  return declare(
    name,
    datatype,
    dims.map((size) => size || -1),
  );
}

function encoderStep(
  { weights, inputs, caches, maxTokens, padId }: TextModel,
  tokens: Wires,
  gives: GraphTensorSpec,
): Step {
  const fitting = Math.floor(MAX_TOKENS_IN_BATCH / maxTokens);
  const dims = dimsOf(gives);
  const padding = {
    ...Object.fromEntries(
      inputs.map(({ name }) => [prefixOf(OWN_PARAMETERS.pad) + name, name === "input_ids" ? padId : 0]),
    ),
    ...(dims.includes(-1) && {
      [prefixOf(OWN_PARAMETERS.trim) + gives.name]: dims.length > 1 ? "input_ids" : "",
    }),
    [OWN_PARAMETERS.maxPaddingPercent]: MAX_PADDING_PERCENT,
  };
  // Without a mask, padding would change the answers.
  const pads = fitting > 1 && inputs.some(({ name }) => name === "attention_mask");
  return graphStep({
    weights,
    maxBatchSize: Math.max(Math.min(fitting, MAX_BATCH_SIZE), 1),
    declarations: [
      ...inputs.map(({ name, datatype }) => input(name, `${datatype}`, [-1])),
      ...caches.map((cache) => declareCache(input, cache)),
    ],
    inputs: tokens,
    gives,
    more: pads ? ["# Texts of about the same length share a batch.", ...parameterLines(padding)] : [],
  });
}
