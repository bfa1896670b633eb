import { quote } from "../../base/status.ts";
import { MAX_TOKENS, SEED, SETTINGS } from "../../chat/settings.ts";
import type { TensorSpec } from "../../config/tensor-specs.ts";
import type { ModelDescription } from "../../service/api.ts";
import { FieldError } from "../../tensor/json/fields.ts";
import { elementOf } from "../../tensor/json/literal.ts";
import { packStrings } from "../../tensor/strings.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { fitShape } from "../inference/shapes.ts";
import type { Convention } from "../tasks/conventions.ts";
import type { Task } from "./engines/engine.ts";
import type { Sampling } from "./sampling.ts";

const AS_JSON = "sampling_parameters";
const GOLDEN_RATIO = 0x9e3779b1;
/** Always true. The server itself echoes a prompt, so that stop sequences are not looked for in it. */
const SWITCHES = [
  "exclude_input_in_output",
  "sampling_param_exclude_input_from_output",
  "return_num_input_tokens",
  "return_num_output_tokens",
  "return_finish_reason",
];

export const GENERATES: Convention = {
  purpose: "complete text",
  input: "text_input",
  output: "text_output",
  outputType: "BYTES",
  fills: (input) =>
    [AS_JSON, "stream", MAX_TOKENS.name, ...SWITCHES].includes(input) ||
    SETTINGS.some(({ name, usual }) => name === input && usual !== undefined),
};

export interface PromptInputs {
  /** The first choice's. */
  readonly inputs: readonly Tensor[];
  /** Those that stand in for some of them in a later choice, which needs a seed of its own. */
  reseeded(choice: number): Tensor[];
  /** The limit that the model was given, if it takes one. */
  readonly maxTokens: number | undefined;
  /** The client's settings that the model has no input for. */
  readonly ignored: readonly string[];
}

/**
 * A setting goes to the input of its name, as for Triton's TensorRT-LLM models, or else into the JSON of
 * `sampling_parameters`, as for its vLLM models.
 */
export function promptInputs(
  model: ModelDescription,
  task: Task,
  { settings, extras, stops, logprobs, stream }: Sampling,
  usualMaxTokens: number | undefined,
): PromptInputs {
  const inputs: Tensor[] = [];
  const json: string[] = [];
  const ignored = model.inputs.has(AS_JSON) ? [] : Object.keys(extras);
  const offer = (name: string, texts: readonly string[], field = "model"): void => {
    const spec = model.inputs.get(name);
    if (spec) inputs.push(tensorOf(spec, texts, field, model));
  };
  let maxTokens: number | undefined;
  for (const setting of SETTINGS) {
    const spec = setting.inputs.map((name) => model.inputs.get(name)).find(Boolean);
    const given = settings.get(setting);
    if (!spec && !model.inputs.has(AS_JSON)) {
      if (given !== undefined && given !== setting.usual) ignored.push(setting.name);
      continue;
    }
    const usual = spec && !spec.optional ? setting.usual : undefined;
    const value = given ?? (setting === MAX_TOKENS ? usualMaxTokens : usual);
    if (value === undefined) continue;
    if (setting === MAX_TOKENS) maxTokens = Number(value);
    if (spec) offer(spec.name, [`${value}`], setting.name);
    else json.push(`"${setting.name}":${value}`);
  }
  if (stops.length > 0) {
    if (model.inputs.has("stop_words")) offer("stop_words", stops, "stop");
    else json.push(`"stop":${JSON.stringify(stops)}`);
  }
  for (const [name, value] of Object.entries({ ...extras, logprobs, ...task.parameters }))
    if (value !== undefined) json.push(`"${name}":${JSON.stringify(value)}`);
  offer("text_input", [task.text]);
  if (logprobs !== undefined) offer("return_logprobs", ["true"]);
  offer(AS_JSON, [`{${json.join(",")}}`]);
  // Only a stream can be ended early at a stop sequence, or show how many tokens were reasoning.
  offer("stream", [
    `${model.decoupled && (stream || stops.length > 0 || task.layout.reasoning !== undefined)}`,
  ]);
  for (const name of SWITCHES) offer(name, ["true"]);
  const reseeded = (choice: number): Tensor[] => {
    const seed = settings.get(SEED);
    const own = SEED.inputs.map((name) => model.inputs.get(name)).find(Boolean);
    const spec = own ?? model.inputs.get(AS_JSON);
    if (seed === undefined || !spec) return [];
    // Scattered, so that neighbouring seeds share no choices, but within any input's type.
    const other = BigInt(seed) ^ BigInt(Math.imul(choice, GOLDEN_RATIO) >>> 1);
    const members = json.map((member) => (member.startsWith('"seed":') ? `"seed":${other}` : member));
    return [tensorOf(spec, [own ? `${other}` : `{${members.join(",")}}`], SEED.name, model)];
  };
  return { inputs, reseeded, maxTokens, ignored };
}

/** `texts` are the strings of a BYTES input, or one number or boolean as in JSON. */
function tensorOf(
  spec: TensorSpec,
  texts: readonly string[],
  field: string,
  model: ModelDescription,
): Tensor {
  const { name, datatype } = spec;
  const shape = fitShape(spec.shape, texts.length);
  const data = datatype === "BYTES" ? packStrings(texts) : elementOf(texts.join(), datatype);
  if (shape && data) return { name, datatype, shape, data };
  throw new FieldError(
    field,
    `does not fit: input ${quote(name)} of model ${quote(model.name)} is ${datatype} with dims ` +
      `[${spec.dims.join(",")}], and cannot hold ${quote(texts.join())}`,
  );
}
