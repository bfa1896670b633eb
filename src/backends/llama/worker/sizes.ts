import type { Limits } from "../plan.ts";

export interface Resources {
  readonly trainedLength: number;
  readonly kvBytesPerToken: number;
  readonly isRecurrent: boolean;
  readonly onGpu: boolean;
  /** Beside the weights, where the KV cache will be, for this one instance. */
  readonly freeBytes: number;
}

export interface Sizes {
  /** The most tokens of one request: its prompt and its answer. */
  readonly contextLength: number;
  readonly kvCacheTokens: number;
  /** The most requests that run at once. */
  readonly slots: number;
}

/** Below this a model is of little use, so it is tried whatever the memory. */
const LEAST_TOKENS = 2048;
/** The rest is for other models, and for the generation that a reload builds beside this one. */
const MEMORY_SHARE = { cpu: 1 / 4, gpu: 1 / 2 };
const MOST_TOKENS = { cpu: 32_768, gpu: 262_144 };
const SLOTS = { cpu: 16, gpu: 64 };
/** Each of its slots has a state of its own, which may take as much as thousands of tokens. */
const RECURRENT_SLOTS = 8;
const TOKENS_PER_SLOT = 1024;

/** Fills in what the configuration leaves open. */
export function sizesFor(limits: Limits, resources: Resources): Sizes {
  const { trainedLength, kvBytesPerToken, isRecurrent, onGpu, freeBytes } = resources;
  const device = onGpu ? "gpu" : "cpu";
  const slots = limits.slots ?? (isRecurrent ? RECURRENT_SLOTS : SLOTS[device]);
  const wanted = Math.min(Math.max(trainedLength, slots * TOKENS_PER_SLOT), MOST_TOKENS[device]);
  const affordable = Math.floor((freeBytes * MEMORY_SHARE[device]) / kvBytesPerToken / 256) * 256;
  const kvCacheTokens =
    limits.kvCacheTokens ?? Math.max(Math.min(wanted, affordable), LEAST_TOKENS, limits.contextLength ?? 0);
  return {
    contextLength: limits.contextLength ?? Math.min(trainedLength, kvCacheTokens),
    kvCacheTokens,
    slots,
  };
}
