import { KEY_VARIABLES } from "../../base/key-variables.ts";
import { shellQuoted } from "../../base/shell-quoted.ts";
import { exampleOf } from "../../config/own-parameters.ts";
import { isDecoupled, type TensorSpec } from "../../config/tensor-specs.ts";
import { GENERATES } from "../../http/openai/prompt-inputs.ts";
import { EMBEDS, follows, RERANKS, TRANSCRIBES } from "../../http/tasks/conventions.ts";
import type { ServerOptions } from "../../server/options.ts";
import type { ModelDescription } from "../../service/api.ts";

/** Longer lists are made by the shell. */
const MAX_LISTED_ELEMENTS = 64;
const SAMPLE_TEXT = "Hello, world";
const SAMPLE_QUESTION = "Name a moon of Neptune.";
const SAMPLE_DOCUMENTS = ["Bread needs yeast.", "Despina circles Neptune."];
const FILE_INPUTS = ["image", "audio"];
/** A model may ramble, and the sample should answer soon on a CPU. */
const SAMPLE_TOKENS = 100;

/** A shell command that sends the model the smallest request that its configuration allows. */
export function curlLine(
  model: ModelDescription,
  address: string,
  { http, keyFiles }: ServerOptions,
): string {
  const host = address.replace(/^0\.0\.0\.0:/, "127.0.0.1:").replace(/^\[::\]:/, "[::1]:");
  const request = sampleRequest(model);
  const restriction = http?.restrictions.get("inference");
  const needsKey = keyFiles.inference !== undefined || KEY_VARIABLES.inference in process.env;
  // The values are secrets.
  const curl = [
    `curl ${shellQuoted(`${http?.tls ? "https" : "http"}://${host}${request.path}`)}`,
    ...(needsKey ? [`"Authorization: Bearer $${KEY_VARIABLES.inference}"`] : []),
    ...(restriction ? [shellQuoted(`${restriction.header}: VALUE`)] : []),
  ].join(" -H ");
  if ("form" in request) return [curl, ...request.form].join(" ");
  // Odd pieces are what `elements` left for the shell. printf is built in, so no list is too long for it.
  const pieces = JSON.stringify(request.body).split(/"\\u0000(\d+ \w+)"/);
  if (pieces.length === 1) return `${curl} -d ${shellQuoted(pieces.join(""))}`;
  const words = pieces.map((piece, at) => {
    const [count, value] = piece.split(" ");
    return at % 2 === 0 ? shellQuoted(piece) : `"$(yes ${value} | head -n ${count} | paste -sd, -)"`;
  });
  return `printf %s ${words.join(" ")} | ${curl} -d @-`;
}

/** JSON, or curl's arguments for a form. */
type Sample = { readonly path: string } & ({ readonly body: object } | { readonly form: readonly string[] });

function sampleRequest(model: ModelDescription): Sample {
  return taskSample(model) ?? tensorSample(model);
}

/** For a model that one of the well-known routes serves. */
function taskSample(description: ModelDescription): Sample | undefined {
  const { name: model, chatTemplate, decoupled } = description;
  if (follows(description, RERANKS)) {
    return { path: "/v1/rerank", body: { model, query: SAMPLE_QUESTION, documents: SAMPLE_DOCUMENTS } };
  }
  if (follows(description, EMBEDS) && !decoupled)
    return { path: "/v1/embeddings", body: { model, input: SAMPLE_TEXT } };
  if (follows(description, TRANSCRIBES)) {
    return {
      path: "/v1/audio/transcriptions",
      form: ["--form-string", shellQuoted(`model=${model}`), "-F file=@FILE"],
    };
  }
  if (!follows(description, GENERATES)) return undefined;
  if (!chatTemplate || "fault" in chatTemplate) {
    return { path: "/v1/completions", body: { model, prompt: SAMPLE_QUESTION, max_tokens: SAMPLE_TOKENS } };
  }
  const messages = [{ role: "user", content: SAMPLE_QUESTION }];
  return { path: "/v1/chat/completions", body: { model, messages, max_tokens: SAMPLE_TOKENS } };
}

function tensorSample({ config, inputs: declared }: ModelDescription): Sample {
  const all = [...declared.values()];
  const example = exampleOf(config);
  const required = all.filter(({ name, optional }) => !optional || example.has(name));
  const listed = (spec: TensorSpec): unknown[] => {
    const given = example.get(spec.name);
    return given
      ? Array.from({ length: countOf(spec) }, (_, at) => given[at % given.length])
      : elements(spec);
  };
  const inputs = required.length > 0 ? required : all.slice(0, 1);
  const model = `/v2/models/${encodeURIComponent(config.name)}`;
  const generate = `${model}/${isDecoupled(config) ? "generate_stream" : "generate"}`;
  const sequence = config.schedulingChoice.case === "sequenceBatching" && {
    parameters: { sequence_id: 1, sequence_start: true, sequence_end: true },
  };
  const [first] = inputs;
  if (first && inputs.length === 1 && isFile(first) && !sequence && !example.has(first.name))
    return { path: generate, form: [`-F ${first.name}=@FILE`] };
  if (isDecoupled(config) || inputs.every((spec) => countOf(spec) === 1)) {
    const values = inputs.map((spec) => [spec.name, countOf(spec) === 1 ? listed(spec)[0] : listed(spec)]);
    return { path: generate, body: { ...Object.fromEntries(values), ...sequence } };
  }
  const tensors = inputs.map((spec) => ({
    name: spec.name,
    datatype: spec.datatype,
    shape: shapeOf(spec),
    data: listed(spec),
  }));
  return { path: `${model}/infer`, body: { inputs: tensors, ...sequence } };
}

function isFile(spec: TensorSpec): boolean {
  return FILE_INPUTS.includes(spec.name) && spec.datatype === "BYTES" && countOf(spec) === 1;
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
