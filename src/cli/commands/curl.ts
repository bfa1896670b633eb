import { KEY_VARIABLES } from "../../base/key-variables.ts";
import { shellQuoted } from "../../base/shell-quoted.ts";
import { inputSpecs, isDecoupled, outputSpecs, type TensorSpec } from "../../config/tensor-specs.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { ServerOptions } from "../../server/options.ts";

/** Longer lists are made by the shell. */
const MAX_LISTED_ELEMENTS = 64;
const SAMPLE_TEXT = "Hello, world";
const SAMPLE_QUESTION = "Name a moon of Neptune.";
/** A model may ramble, and the sample should answer soon on a CPU. */
const SAMPLE_TOKENS = 100;

/** A shell command that sends the model the smallest request that its configuration allows. */
export function curlLine(config: ModelConfig, address: string, { http, keyFiles }: ServerOptions): string {
  const host = address.replace(/^0\.0\.0\.0:/, "127.0.0.1:").replace(/^\[::\]:/, "[::1]:");
  const { path, body } = sampleRequest(config);
  const restriction = http?.restrictions.get("inference");
  const needsKey = keyFiles.inference !== undefined || KEY_VARIABLES.inference in process.env;
  // The values are secrets.
  const curl = [
    `curl ${shellQuoted(`${http?.tls ? "https" : "http"}://${host}${path}`)}`,
    ...(needsKey ? [`"Authorization: Bearer $${KEY_VARIABLES.inference}"`] : []),
    ...(restriction ? [shellQuoted(`${restriction.header}: VALUE`)] : []),
  ].join(" -H ");
  // Odd pieces are what `elements` left for the shell. printf is built in, so no list is too long for it.
  const pieces = JSON.stringify(body).split(/"\\u0000(\d+ \w+)"/);
  if (pieces.length === 1) return `${curl} -d ${shellQuoted(pieces.join(""))}`;
  const words = pieces.map((piece, at) => {
    const [count, value] = piece.split(" ");
    return at % 2 === 0 ? shellQuoted(piece) : `"$(yes ${value} | head -n ${count} | paste -sd, -)"`;
  });
  return `printf %s ${words.join(" ")} | ${curl} -d @-`;
}

function sampleRequest(config: ModelConfig): { path: string; body: object } {
  const all = inputSpecs(config);
  const required = all.filter(({ optional }) => !optional);
  const inputs = required.length > 0 ? required : all.slice(0, 1);
  if (embeds(config, inputs)) {
    return { path: "/v1/embeddings", body: { model: config.name, input: SAMPLE_TEXT } };
  }
  if (config.backend === "llama") {
    const messages = [{ role: "user", content: SAMPLE_QUESTION }];
    return {
      path: "/v1/chat/completions",
      body: { model: config.name, messages, max_tokens: SAMPLE_TOKENS },
    };
  }
  const model = `/v2/models/${encodeURIComponent(config.name)}`;
  const sequence = config.schedulingChoice.case === "sequenceBatching" && {
    parameters: { sequence_id: 1, sequence_start: true, sequence_end: true },
  };
  if (isDecoupled(config) || inputs.every((spec) => countOf(spec) === 1)) {
    const values = inputs.map((spec) => [spec.name, countOf(spec) === 1 ? sample(spec) : elements(spec)]);
    const route = isDecoupled(config) ? "generate_stream" : "generate";
    return { path: `${model}/${route}`, body: { ...Object.fromEntries(values), ...sequence } };
  }
  const tensors = inputs.map((spec) => ({
    name: spec.name,
    datatype: spec.datatype,
    shape: shapeOf(spec),
    data: elements(spec),
  }));
  return { path: `${model}/infer`, body: { inputs: tensors, ...sequence } };
}

function embeds(config: ModelConfig, [input, ...others]: readonly TensorSpec[]): boolean {
  const takesText = input?.name === "text" && input.datatype === "BYTES" && others.length === 0;
  const gives = outputSpecs(config).some(({ name, datatype }) => name === "embedding" && datatype === "FP32");
  return takesText && gives && !isDecoupled(config);
}

function shapeOf({ shape }: TensorSpec): number[] {
  return shape.map((size) => (size < 0 ? 1 : size));
}

function countOf(spec: TensorSpec): number {
  return shapeOf(spec).reduce((product, size) => product * size, 1);
}

function sample({ datatype }: TensorSpec): string | boolean | number {
  if (datatype === "BYTES") return SAMPLE_TEXT;
  return datatype === "BOOL" ? true : 1;
}

function elements(spec: TensorSpec): unknown[] {
  const count = countOf(spec);
  const isListed = count <= MAX_LISTED_ELEMENTS || spec.datatype === "BYTES";
  return isListed ? Array(count).fill(sample(spec)) : [`\0${count} ${sample(spec)}`];
}
