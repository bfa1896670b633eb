import { indicesOfLargest } from "./largest.ts";
import type { Vocabulary } from "./vocabulary.ts";

/** OpenAI's value for a token that is all but impossible. JSON has no infinity. */
const LEAST_LOGPROB = -9999;

/** A token and the `count` likeliest ones, as OpenAI's chat route gives them. */
export function logprobsOf(
  logits: Float32Array,
  token: number,
  count: number,
  vocabulary: Vocabulary,
): object {
  const top = indicesOfLargest(logits, Math.max(count, 1));
  const largest = logits[top[0] ?? token] as number;
  let sum = 0;
  for (let each = 0; each < logits.length; each++) sum += Math.exp((logits[each] as number) - largest);
  const describe = (each: number): object => {
    const bytes = vocabulary.bytesOf(each, true);
    const logprob = Math.max((logits[each] as number) - largest - Math.log(sum), LEAST_LOGPROB);
    return { token: bytes.toString(), logprob, bytes: [...bytes] };
  };
  return { ...describe(token), top_logprobs: top.slice(0, count).map(describe) };
}
