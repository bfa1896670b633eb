import type { Fields } from "../tensor/json/fields.ts";

const MAX_STOPS = 16;
const MAX_STOP_LENGTH = 256;
const MAX_BIASES = 1024;
export const MAX_TOP_LOGPROBS = 20n;
export const INT32_MAX: bigint = 2n ** 31n - 1n;

/** A number that steers generation. */
export interface Setting {
  /** In a request, and in `sampling_parameters`. */
  readonly name: string;
  /** The inputs that may take it. */
  readonly inputs: readonly string[];
  /** What leaving it out means, so that any model can honour it. */
  readonly usual: number | undefined;
  read(fields: Fields): number | bigint | undefined;
}

function real(name: string, least: number, most: number, usual: number): Setting {
  return { name, inputs: [name], usual, read: (fields) => fields.number(name, least, most) };
}

function whole(name: string, least: bigint, most: bigint, ...aliases: string[]): Setting {
  return {
    name,
    inputs: [name, ...aliases],
    usual: undefined,
    read: (fields) => fields.integer(name, least, most),
  };
}

export const MAX_TOKENS = whole("max_tokens", 1n, INT32_MAX);

export const SEED = whole("seed", -(2n ** 63n), 2n ** 64n - 1n, "random_seed");

/** The last three are not OpenAI's, but most servers take them. */
export const SETTINGS: readonly Setting[] = [
  MAX_TOKENS,
  real("temperature", 0, 2, 1),
  real("top_p", 0, 1, 1),
  real("frequency_penalty", -2, 2, 0),
  real("presence_penalty", -2, 2, 0),
  SEED,
  whole("top_k", -1n, INT32_MAX),
  real("min_p", 0, 1, 0),
  real("repetition_penalty", 0, 100, 1),
];

export function readStops(fields: Fields): string[] {
  const stops = fields.strings("stop", MAX_STOPS) ?? [];
  if (stops.some(({ length }) => length === 0 || length > MAX_STOP_LENGTH)) {
    throw fields.error("stop", `takes strings of 1 to ${MAX_STOP_LENGTH} characters`);
  }
  return stops;
}

/** What to add to the logits of some tokens. */
export function readLogitBias(fields: Fields): Map<number, number> | undefined {
  const given = fields.record("logit_bias");
  if (!given) return undefined;
  const entries = Object.entries(given);
  const isValid = ([token, bias]: [string, unknown]): boolean =>
    /^\d{1,9}$/.test(token) && typeof bias === "number" && Math.abs(bias) <= 100;
  if (entries.length > MAX_BIASES || !entries.every(isValid))
    throw fields.error("logit_bias", `must map up to ${MAX_BIASES} token ids to numbers from -100 to 100`);
  return new Map(entries.map(([token, bias]) => [Number(token), bias as number]));
}
