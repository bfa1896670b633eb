import { type Graph, type GraphTensorSpec, readGraph } from "../../backends/onnx/graph.ts";
import { invalid, quote } from "../../base/status.ts";
import { OWN_PARAMETERS, prefixOf } from "../../config/own-parameters.ts";
import { type Step, same, type Wires } from "../ensemble.ts";
import { type HubFiles, readJson } from "../files.ts";
import { input, OPTIONAL, output, parameterLines } from "../folder.ts";
import { maxTokensOf } from "../model-config.ts";
import { readSentenceSettings, type SentenceSettings } from "../sentence-settings.ts";
import type { Source } from "../source.ts";
import { dimsOf, graphStep, specFile, typescriptConfig } from "./steps.ts";
import { findBeside, OTHER_WEIGHTS, type Weights } from "./weights.ts";

/** An ONNX graph that takes tokens, with its tokenizer. */
export interface TextModel {
  readonly weights: Weights;
  readonly graph: Graph;
  readonly inputs: readonly GraphTensorSpec[];
  /** By the name that the tokenizer step knows: the path in the hub model. */
  readonly tokenizerFiles: ReadonlyMap<string, string>;
  readonly settings: SentenceSettings;
  readonly padId: number;
  readonly maxTokens: number;
}

const TOKEN_INPUTS = ["input_ids", "attention_mask", "token_type_ids", "position_ids"];
/** Attention's memory grows with the batch, and with the square of its length. */
const MAX_BATCH_SIZE = 32;
const MAX_TOKENS_IN_BATCH = 8192;
/** On a CPU, sharing a batch saves a text about what six tokens cost, so more padding than this does not pay. */
const MAX_PADDING_PERCENT = 8;

/** `original` has the files of sentence-transformers, if this model lacks them. */
export async function readTextModel(
  { files, config, report }: Source,
  weights: Weights,
  original?: HubFiles,
): Promise<TextModel> {
  const beside = (name: string): string => findBeside(files, weights.graph, name);
  const tokenizerFiles = new Map(
    ["tokenizer.json", "tokenizer_config.json"].map((name) => [name, beside(name)]),
  );
  for (const [name, path] of tokenizerFiles) if (!files.paths.includes(path)) tokenizerFiles.delete(name);
  if (!tokenizerFiles.has("tokenizer.json"))
    throw invalid(`${files.label} has no tokenizer.json. ${OTHER_WEIGHTS}`);
  const tokenizerConfig = await readJson(files, beside("tokenizer_config.json"));
  const settings = await readSentenceSettings(original ?? files);
  if (original && settings.pooling.length > 0)
    report.info(`taking the pooling and length of ${original.label}`);

  const graph = await readGraph(await files.locate(weights.graph), new AbortController().signal);
  return {
    weights,
    graph,
    inputs: tokenInputs(graph, files),
    tokenizerFiles,
    settings,
    padId: typeof config.pad_token_id === "number" ? Math.max(config.pad_token_id, 0) : 0,
    maxTokens: maxTokensOf(config, tokenizerConfig, settings),
  };
}

/** From the ensemble's `texts` to its `token_count`, and to what the graph `gives`. */
export function textSteps(model: TextModel, texts: Wires, gives: GraphTensorSpec): Step[] {
  const tokens = same(...model.inputs.map(({ name }) => name));
  return [tokenizerStep(model, texts, tokens), encoderStep(model, tokens, gives)];
}

function tokenInputs({ inputs }: Graph, files: HubFiles): GraphTensorSpec[] {
  const fits = ({ name, datatype, shape }: GraphTensorSpec): boolean =>
    TOKEN_INPUTS.includes(name) &&
    (datatype === "INT64" || datatype === "INT32") &&
    (shape?.length ?? 2) === 2;
  const required = inputs.filter((each) => !each.optional || fits(each));
  const odd = required.find((each) => !fits(each));
  if (odd || !required.some(({ name }) => name === "input_ids")) {
    throw invalid(
      `the ONNX file of ${files.label} takes ${quote(odd?.name ?? "no input_ids")}, which no tokenizer gives. Check --task.`,
    );
  }
  if (required.some(({ shape }) => shape?.some((size) => size > 0)))
    throw invalid(`the ONNX file of ${files.label} has a fixed batch size or length. ${OTHER_WEIGHTS}`);
  return required;
}

function tokenizerStep(model: TextModel, texts: Wires, tokens: Wires): Step {
  const { tokenizerFiles, inputs, padId, maxTokens, settings } = model;
  const parameters = {
    max_tokens: maxTokens,
    ...(settings.lowercase && { lowercase: true }),
    ...(settings.prompt && { prompt: settings.prompt }),
    pad_id: padId,
  };
  const folder = {
    "config.pbtxt": typescriptConfig(parameters, [
      input("text", "STRING"),
      ...["text_pair", "prompt_name", "truncate"].map((name) => input(name, "STRING", [1], OPTIONAL)),
      ...TOKEN_INPUTS.map((name) => output(name, `${inputs[0]?.datatype}`, [-1])),
      output("token_count", "INT32"),
    ]),
    "1/model.ts": { template: "tokenizer/model.ts" },
    "1/encoder.ts": { template: "tokenizer/encoder.ts" },
    "1/normalizers.ts": { template: "tokenizer/normalizers.ts" },
    "1/graph.ts": specFile("takes", "TOKENS", inputs[0] as GraphTensorSpec),
    ...Object.fromEntries(Array.from(tokenizerFiles, ([name, path]) => [`1/${name}`, { hub: path }])),
  };
  return { role: "tokenizer", folder, inputs: texts, outputs: { ...tokens, ...same("token_count") } };
}

function encoderStep(
  { weights, inputs, maxTokens, padId }: TextModel,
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
    declarations: inputs.map(({ name, datatype }) => input(name, `${datatype}`, [-1])),
    inputs: tokens,
    gives,
    more: pads ? ["# Texts of about the same length share a batch.", ...parameterLines(padding)] : [],
  });
}
