import type { GraphTensorSpec } from "../backends/onnx/graph.ts";
import { OWN_PARAMETERS, prefixOf } from "../config/own-parameters.ts";
import type { StepParameters } from "./head.ts";
import { type PipelinePlan, TOKEN_INPUTS } from "./plan.ts";

/** A file of a repository: its text, a file of the hub model, or a file of the package's pipeline/ folder. */
export type FileContent =
  { readonly text: string } | { readonly hub: string } | { readonly template: string };

/** By path inside a model's folder. */
export type Folder = Readonly<Record<string, FileContent>>;

type TensorMap = Readonly<Record<string, string>>;

/** The ensemble hands its steps one text at a time, so this bounds only the size of an answer. */
const MAX_TEXTS_IN_REQUEST = 16_384;
/** Attention's memory grows with the batch, and with the square of its length. */
const MAX_BATCH_SIZE = 32;
const MAX_TOKENS_IN_BATCH = 8192;
/** On a CPU, sharing a batch saves a text about what six tokens cost, so more padding than this does not pay. */
const MAX_PADDING_PERCENT = 8;

/** The models of a pipeline, by name. The ensemble comes last. `origin` is one line. */
export function layout(name: string, plan: PipelinePlan, origin: string): Map<string, Folder> {
  const embeds = plan.task === "embedding";
  const steps = {
    tokenizer: `${name}-tokenizer`,
    model: `${name}-onnx`,
    head: `${name}-${embeds ? "pooling" : "scoring"}`,
  };
  return new Map([
    [steps.tokenizer, tokenizerFolder(plan)],
    [steps.model, onnxFolder(plan)],
    [steps.head, embeds ? poolingFolder(plan) : scoringFolder(plan)],
    [name, ensembleFolder(steps, plan, origin)],
  ]);
}

function tokenizerFolder({ tokenizer, tokenizerFiles, inputs, padId }: PipelinePlan): Folder {
  return {
    "config.pbtxt": typescriptConfig({ ...tokenizer, pad_id: padId }, [
      declaration("input", "text", "STRING", [1]),
      declaration("input", "text_pair", "STRING", [1], " optional: true"),
      ...TOKEN_INPUTS.map((name) => declaration("output", name, `${inputs[0]?.datatype}`, [-1])),
      declaration("output", "token_count", "INT32", [1]),
    ]),
    "1/model.ts": { template: "tokenizer/model.ts" },
    "1/encoder.ts": { template: "tokenizer/encoder.ts" },
    "1/normalizers.ts": { template: "tokenizer/normalizers.ts" },
    "1/graph.ts": specFile("takes", "TOKENS", inputs[0] as GraphTensorSpec),
    ...Object.fromEntries(Array.from(tokenizerFiles, ([name, path]) => [`1/${name}`, { hub: path }])),
  };
}

function onnxFolder({ weights, inputs, head: { source }, tokenizer, padId }: PipelinePlan): Folder {
  const fileName = (path: string): string => path.replace(/^.*\//, "");
  const fitting = Math.floor(MAX_TOKENS_IN_BATCH / Number(tokenizer.max_tokens));
  const dims = (source.shape ?? []).slice(1).map((size) => size || -1);
  const padding = {
    ...Object.fromEntries(
      inputs.map(({ name }) => [prefixOf(OWN_PARAMETERS.pad) + name, name === "input_ids" ? padId : 0]),
    ),
    ...(dims.includes(-1) && {
      [prefixOf(OWN_PARAMETERS.trim) + source.name]: dims.length > 1 ? "input_ids" : "",
    }),
    [OWN_PARAMETERS.maxPaddingPercent]: MAX_PADDING_PERCENT,
  };
  // Without a mask, padding would change the answers.
  const pads = fitting > 1 && inputs.some(({ name }) => name === "attention_mask");
  return {
    "config.pbtxt": lines(
      'backend: "onnxruntime"',
      `default_model_filename: ${literal(fileName(weights.graph))}`,
      `max_batch_size: ${Math.max(Math.min(fitting, MAX_BATCH_SIZE), 1)}`,
      ...inputs.map(({ name, datatype }) => declaration("input", name, `${datatype}`, [-1])),
      declaration("output", source.name, `${source.datatype}`, dims),
      "dynamic_batching { }",
      ...(pads ? ["# Texts of about the same length share a batch.", ...parameterLines(padding)] : []),
    ),
    ...Object.fromEntries(
      [weights.graph, ...weights.externalData].map((path) => [`1/${fileName(path)}`, { hub: path }]),
    ),
  };
}

function poolingFolder({ head }: PipelinePlan): Folder {
  return {
    "config.pbtxt": typescriptConfig(head.parameters, [
      declaration("input", "states", `${head.source.datatype}`, anyDims(head.source)),
      declaration("input", "token_count", "INT32", [1]),
      declaration("output", "embedding", "FP32", [-1]),
    ]),
    "1/model.ts": { template: "pooling/model.ts" },
    "1/graph.ts": specFile("gives", "STATES", head.source),
  };
}

function scoringFolder({ head }: PipelinePlan): Folder {
  return {
    "config.pbtxt": typescriptConfig(head.parameters, [
      declaration("input", "logits", `${head.source.datatype}`, [-1]),
      declaration("output", "label", "STRING", [1]),
      declaration("output", "score", "FP32", [1]),
      declaration("output", "scores", "FP32", [-1]),
    ]),
    "labels.txt": lines(...head.labels),
    "1/model.ts": { template: "scoring/model.ts" },
    "1/graph.ts": specFile("gives", "LOGITS", head.source),
  };
}

function ensembleFolder(
  steps: Record<"tokenizer" | "model" | "head", string>,
  plan: PipelinePlan,
  origin: string,
): Folder {
  const { declarations, texts, reads, gives } = interfaceOf(plan);
  const tokens = same(...plan.inputs.map(({ name }) => name));
  return {
    "config.pbtxt": lines(
      originLine(origin),
      'platform: "ensemble"',
      `max_batch_size: ${MAX_TEXTS_IN_REQUEST}`,
      ...declarations,
      declaration("output", "token_count", "INT32", [1]),
      "# Each text of a request passes through the steps by itself.",
      ...parameterLines({ [OWN_PARAMETERS.splitBatches]: true }),
      "ensemble_scheduling {",
      ...step(steps.tokenizer, texts, { ...tokens, ...same("token_count") }),
      ...step(steps.model, tokens, { [plan.head.source.name]: "model_output" }),
      ...step(steps.head, reads, gives),
      "}",
    ),
    ...(plan.task === "classification" && { "labels.txt": lines(...plan.head.labels) }),
  };
}

/** What clients see, and how the first and last steps are wired to it. */
function interfaceOf({ task, head }: PipelinePlan): {
  declarations: string[];
  texts: TensorMap;
  reads: TensorMap;
  gives: TensorMap;
} {
  const text = declaration("input", "text", "STRING", [1]);
  const score = declaration("output", "score", "FP32", [1]);
  switch (task) {
    case "embedding":
      return {
        declarations: [text, declaration("output", "embedding", "FP32", [head.width])],
        texts: same("text"),
        reads: { states: "model_output", token_count: "token_count" },
        gives: same("embedding"),
      };
    case "classification":
      return {
        declarations: [
          text,
          declaration("input", "text_pair", "STRING", [1], " optional: true"),
          declaration("output", "label", "STRING", [1]),
          score,
          declaration("output", "scores", "FP32", [head.width], ' label_filename: "labels.txt"'),
        ],
        texts: same("text", "text_pair"),
        reads: { logits: "model_output" },
        gives: same("label", "score", "scores"),
      };
    case "reranking":
      return {
        declarations: [declaration("input", "query", "STRING", [1]), text, score],
        texts: { text: "query", text_pair: "text" },
        reads: { logits: "model_output" },
        gives: same("score"),
      };
  }
}

function step(model: string, inputs: TensorMap, outputs: TensorMap): string[] {
  const wire = (field: string, wires: TensorMap): string[] =>
    Object.entries(wires).map(([key, value]) => `    ${field} { key: ${literal(key)} value: "${value}" }`);
  const header = ["  step {", `    model_name: ${literal(model)}`, "    model_version: -1"];
  return [...header, ...wire("input_map", inputs), ...wire("output_map", outputs), "  }"];
}

function same(...names: string[]): TensorMap {
  return Object.fromEntries(names.map((name) => [name, name]));
}

function declaration(
  side: string,
  name: string,
  type: string,
  dims: readonly number[],
  more: string = "",
): string {
  return `${side} { name: ${literal(name)} data_type: TYPE_${type} dims: [${dims.join(", ")}]${more} }`;
}

function anyDims({ shape = [-1, -1] }: GraphTensorSpec): number[] {
  return shape.slice(1).map(() => -1);
}

function specFile(verb: string, constant: string, tensor: GraphTensorSpec): FileContent {
  return lines(
    `/** What the ONNX model ${verb}. */`,
    `export const ${constant} = { datatype: "${tensor.datatype}", dims: [${anyDims(tensor).join(", ")}] } as const;`,
  );
}

/** Complete, so that it loads without auto-completion, and `despina check` can follow the wiring. */
function typescriptConfig(parameters: StepParameters, declarations: readonly string[]): FileContent {
  return lines(
    'backend: "typescript"',
    "max_batch_size: 64",
    ...declarations,
    "dynamic_batching { }",
    ...parameterLines(parameters),
  );
}

export function originLine(origin: string): string {
  return `# From ${origin.replace(/\p{Cc}/gu, " ")}`;
}

export function parameterLines(parameters: StepParameters): string[] {
  return Object.entries(parameters).map(
    ([key, value]) => `parameters { key: ${literal(key)} value { string_value: ${literal(String(value))} } }`,
  );
}

/** Text from the hub stays text. Protobuf reads JSON's escapes. */
export function literal(text: string): string {
  return JSON.stringify(text);
}

export function lines(...each: readonly string[]): FileContent {
  return { text: `${each.join("\n")}\n` };
}
