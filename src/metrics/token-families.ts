import { counter, gauge, histogram } from "./families.ts";

/** What a language model's workers report. */
export const TOKEN_METRICS = {
  firstToken: histogram(
    "despina_time_to_first_token_seconds",
    "Time from a request's arrival in the queue to its first token",
  ),
  nextToken: histogram("despina_time_between_tokens_seconds", "Time from one token of an answer to the next"),
  promptTokens: counter("despina_prompt_tokens_total", "Tokens of prompts, cached ones included"),
  cachedTokens: counter(
    "despina_cached_prompt_tokens_total",
    "Tokens of prompts that the KV cache already had",
  ),
  generatedTokens: counter("despina_generated_tokens_total", "Tokens of answers"),
  preemptions: counter(
    "despina_preemptions_total",
    "Times that a request gave up its part of the KV cache and waited",
  ),
  running: gauge("despina_running_requests", "Requests that take part in each step"),
  kvUsed: gauge("despina_kv_cache_used_tokens", "Tokens that unfinished requests hold in the KV cache"),
  kvCapacity: gauge("despina_kv_cache_capacity_tokens", "Size of the KV cache"),
};
