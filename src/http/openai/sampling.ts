import type { Fields } from "./fields.ts";

const MAX_STOPS = 16;
const MAX_STOP_LENGTH = 256;
const INT32_MAX = 2n ** 31n - 1n;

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

/** The last three are not OpenAI's, but most servers take them. */
export const SETTINGS: readonly Setting[] = [
  MAX_TOKENS,
  real("temperature", 0, 2, 1),
  real("top_p", 0, 1, 1),
  real("frequency_penalty", -2, 2, 0),
  real("presence_penalty", -2, 2, 0),
  whole("seed", -(2n ** 63n), 2n ** 64n - 1n, "random_seed"),
  whole("top_k", -1n, INT32_MAX),
  real("min_p", 0, 1, 0),
  real("repetition_penalty", 0, 100, 1),
];

/** What both kinds of completion ask for, beside the prompt. */
export interface Sampling {
  /** Those that the client gave. */
  readonly settings: ReadonlyMap<Setting, number | bigint>;
  readonly stops: readonly string[];
  readonly stream: boolean;
  readonly includeUsage: boolean;
}

export function readSampling(fields: Fields): Sampling {
  const settings = new Map<Setting, number | bigint>();
  for (const setting of SETTINGS) {
    const value = setting.read(fields);
    if (value !== undefined) settings.set(setting, value);
  }
  const limit = fields.integer("max_completion_tokens", 1n, INT32_MAX);
  if (limit !== undefined) settings.set(MAX_TOKENS, limit);

  const stops = fields.strings("stop", MAX_STOPS) ?? [];
  if (stops.some(({ length }) => length === 0 || length > MAX_STOP_LENGTH)) {
    throw fields.error("stop", `takes strings of 1 to ${MAX_STOP_LENGTH} characters`);
  }
  const stream = fields.boolean("stream") ?? false;
  const options = fields.object("stream_options");
  if (options && !stream) throw fields.error("stream_options", "needs 'stream' to be true");
  const includeUsage = options?.boolean("include_usage") ?? false;
  options?.finish({ include_obfuscation: ["false"] });
  return { settings, stops, stream, includeUsage };
}
