import {
  INT32_MAX,
  MAX_TOKENS,
  readLogitBias,
  readStops,
  SETTINGS,
  type Setting,
} from "../../chat/settings.ts";
import type { Fields } from "../../tensor/json/fields.ts";

/** For all the prompts of one request together. */
export const MAX_CHOICES = 128;
/** They say who asks or how to bill it, and change no answer. */
const REMARKS = ["user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "metadata"];

/** What every route that generates text asks for, beside the prompt. */
export interface Sampling {
  /** Those that the client gave. */
  readonly settings: ReadonlyMap<Setting, number | bigint>;
  /** Likewise, those that only `sampling_parameters` can take. */
  readonly extras: Readonly<Record<string, unknown>>;
  readonly stops: readonly string[];
  /** Choices for each prompt. */
  readonly n: number;
  /** How many of the likeliest tokens to list, if log probabilities are wanted. */
  readonly logprobs: number | undefined;
  readonly stream: boolean;
  readonly includeUsage: boolean;
}

/** `limitField` is the route's newer name for `max_tokens`. */
export function readSampling(fields: Fields, limitField: string, logprobs: bigint | undefined): Sampling {
  const settings = new Map<Setting, number | bigint>();
  for (const setting of SETTINGS) {
    const value = setting.read(fields);
    if (value !== undefined) settings.set(setting, value);
  }
  const limit = fields.integer(limitField, 1n, INT32_MAX);
  if (limit !== undefined) settings.set(MAX_TOKENS, limit);
  const bias = readLogitBias(fields);
  const extras = {
    ...(bias?.size && { logit_bias: Object.fromEntries(bias) }),
    ...(fields.boolean("ignore_eos") && { ignore_eos: true }),
  };
  const stream = fields.boolean("stream") ?? false;
  const options = fields.object("stream_options");
  if (options && !stream) throw fields.error("stream_options", "needs 'stream' to be true");
  const includeUsage = options?.boolean("include_usage") ?? false;
  options?.finish({ include_obfuscation: ["false"], continuous_usage_stats: ["false"] });
  for (const remark of REMARKS) fields.take(remark);
  return {
    settings,
    extras,
    stops: readStops(fields),
    n: Number(fields.integer("n", 1n, BigInt(MAX_CHOICES)) ?? 1),
    logprobs: logprobs === undefined ? undefined : Number(logprobs),
    stream,
    includeUsage,
  };
}
