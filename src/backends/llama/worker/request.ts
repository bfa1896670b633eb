import { isUtf8 } from "node:buffer";
import { randomInt } from "node:crypto";
import { invalid, quote } from "../../../base/status.ts";
import { INT32_MAX, MAX_TOP_LOGPROBS, readLogitBias, readStops, SETTINGS } from "../../../chat/settings.ts";
import type { InferRequest } from "../../../contract/inference.ts";
import type { Form } from "../../../grammar/form.ts";
import { Fields, plain } from "../../../tensor/json/fields.ts";
import { JsonReader, MAX_VALUES } from "../../../tensor/json/reader.ts";
import { flatten } from "../../../tensor/payload.ts";
import { unpackStrings } from "../../../tensor/strings.ts";

/** llama.cpp draws a seed of its own for the number after this. */
const SEEDS = 2 ** 32 - 1;

/** A form wraps the schemas of a request that was itself within the usual limit. */
const MAX_SETTINGS_VALUES = 2 * MAX_VALUES;

/** For a file that names none. */
const USUAL = { temp: 0.8, top_k: 40, top_p: 0.95, min_p: 0, penalty_repeat: 1 };

export interface Sampling {
  readonly temperature: number;
  readonly topK: number;
  readonly topP: number;
  readonly minP: number;
  readonly seed: number;
  readonly presencePenalty: number;
  readonly frequencyPenalty: number;
  readonly repetitionPenalty: number;
  readonly logitBias: ReadonlyMap<number, number>;
  readonly ignoreEos: boolean;
}

export interface CompletionRequest {
  readonly prompt: string;
  /** Where a control token in the prompt is someone's text. */
  readonly literal: ReadonlySet<number>;
  readonly stream: boolean;
  readonly echo: boolean;
  readonly maxTokens: number;
  readonly stops: readonly string[];
  readonly sampling: Sampling;
  readonly form: Form | undefined;
  readonly showsControls: boolean;
  /** How many of the likeliest tokens to list, if log probabilities are wanted. */
  readonly logprobs: number | undefined;
}

export type Defaults = Readonly<typeof USUAL>;

export function defaultsOf(metadata: (key: string) => string | undefined): Defaults {
  const entries = Object.entries(USUAL).map(([key, usual]) => [
    key,
    Number(metadata(`general.sampling.${key}`) ?? usual),
  ]);
  return Object.fromEntries(entries);
}

/** Settings come as the JSON of `sampling_parameters` or as the request's parameters, as for Triton's vLLM backend. */
export function readRequest(
  request: InferRequest,
  defaults: Defaults,
  vocabularySize: number,
): CompletionRequest {
  const json = textIn(request, "sampling_parameters");
  const given = json ? membersOf(json) : new Map();
  const fields = new Fields(new Map([...request.parameters, ...given]), "");
  const numbers = new Map(SETTINGS.map((setting) => [setting.name, setting.read(fields)]));
  const number = (name: string, otherwise: number): number => Number(numbers.get(name) ?? otherwise);
  const logitBias = readLogitBias(fields) ?? new Map<number, number>();
  const unknown = [...logitBias.keys()].find((token) => token >= vocabularySize);
  if (unknown !== undefined)
    throw fields.error("logit_bias", `names token ${unknown}, but the model has only ${vocabularySize}`);
  const repetitionPenalty = number("repetition_penalty", defaults.penalty_repeat);
  if (repetitionPenalty < 0.01)
    throw fields.error("repetition_penalty", "must be at least 0.01. 1 is no penalty.");
  const temperature = number("temperature", defaults.temp);
  const logprobs = fields.integer("logprobs", 0n, MAX_TOP_LOGPROBS);
  const form = readForm(fields);
  const read: CompletionRequest = {
    prompt: textIn(request, "text_input") ?? "",
    literal: new Set(fields.list("literal_at", (item) => Number(item))),
    stream: flagIn(request, "stream") ?? false,
    echo: flagIn(request, "exclude_input_in_output") === false,
    maxTokens: number("max_tokens", Number(INT32_MAX)),
    stops: readStops(fields),
    sampling: {
      // Dividing by less would overflow, and changes no choice.
      temperature: temperature < 1e-5 ? 0 : temperature,
      topK: number("top_k", defaults.top_k),
      topP: number("top_p", defaults.top_p),
      minP: number("min_p", defaults.min_p),
      seed: Number(BigInt.asUintN(64, BigInt(numbers.get("seed") ?? randomInt(SEEDS))) % BigInt(SEEDS)),
      presencePenalty: number("presence_penalty", 0),
      frequencyPenalty: number("frequency_penalty", 0),
      repetitionPenalty,
      logitBias,
      ignoreEos: fields.boolean("ignore_eos") ?? false,
    },
    form,
    // A grammar sees their text, so the answer must have it too.
    showsControls: fields.boolean("skip_special_tokens") === false || form !== undefined,
    logprobs: logprobs === undefined ? undefined : Number(logprobs),
  };
  // Other parameters, such as forwarded headers, are not for this model.
  for (const name of request.parameters.keys()) if (!given.has(name)) fields.take(name);
  fields.finish({ n: ["1"] });
  return read;
}

/** vLLM's `structured_outputs`, and `form` for all that `Form` can say. It is checked when it is compiled. */
function readForm(fields: Fields): Form | undefined {
  const outputs = fields.object("structured_outputs");
  if (!outputs) return undefined;
  const [json, form, regex] = [outputs.take("json"), outputs.take("form"), outputs.string("regex")];
  const choice = outputs.strings("choice", Number.POSITIVE_INFINITY);
  const forms = [
    json !== undefined && { json: plain(typeof json === "string" ? membersOf(json) : json) },
    outputs.boolean("json_object") && { json: { type: "object" } },
    regex !== undefined && { regex },
    choice && { oneOf: choice.map((text) => ({ text })) },
    form !== undefined && (plain(form) as Form),
  ].filter((each) => typeof each === "object");
  outputs.finish();
  if (forms.length === 1) return forms[0];
  throw fields.error("structured_outputs", "must have one of 'json', 'json_object', 'regex' and 'choice'");
}

function membersOf(json: string): ReturnType<JsonReader["object"]> {
  const reader = new JsonReader(Buffer.from(json), MAX_SETTINGS_VALUES);
  const members = reader.object("'sampling_parameters'");
  reader.finish();
  return members;
}

function textIn({ inputs }: InferRequest, name: string): string | undefined {
  const input = inputs.find((each) => each.name === name);
  if (!input) return undefined;
  const [bytes, ...others] = unpackStrings(input.data);
  if (bytes && others.length === 0 && isUtf8(bytes)) return bytes.toString();
  throw invalid(`input ${quote(name)} must be one string of UTF-8`);
}

function flagIn({ inputs }: InferRequest, name: string): boolean | undefined {
  const input = inputs.find((each) => each.name === name);
  return input && Boolean(flatten(input.data)[0]);
}
