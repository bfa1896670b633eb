/** The name and help of each family that a language model's workers report. */
export const TOKEN_METRICS = {
  firstToken: [
    "despina_time_to_first_token_seconds",
    "Time from a request's arrival in the queue to its first token",
  ],
  nextToken: ["despina_time_between_tokens_seconds", "Time from one token of an answer to the next"],
  promptTokens: ["despina_prompt_tokens_total", "Tokens of prompts, cached ones included"],
  cachedTokens: ["despina_cached_prompt_tokens_total", "Tokens of prompts that the KV cache already had"],
  generatedTokens: ["despina_generated_tokens_total", "Tokens of answers"],
  preemptions: [
    "despina_preemptions_total",
    "Times that a request gave up its part of the KV cache and waited",
  ],
  running: ["despina_running_requests", "Requests that take part in each step"],
  kvUsed: ["despina_kv_cache_used_tokens", "Tokens that unfinished requests hold in the KV cache"],
  kvCapacity: ["despina_kv_cache_capacity_tokens", "Size of the KV cache"],
} as const satisfies Record<string, readonly [string, string]>;
