import { indexOfLargest } from "./sampler.ts";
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
  const largest = logits[indexOfLargest(logits)] as number;
  const top: number[] = [];
  let floor = count > 0 ? Number.NEGATIVE_INFINITY : Number.POSITIVE_INFINITY;
  let sum = 0;
  for (let each = 0; each < logits.length; each++) {
    const logit = logits[each] as number;
    sum += Math.exp(logit - largest);
    if (logit <= floor) continue;
    top.splice(top.findLastIndex((other) => (logits[other] as number) >= logit) + 1, 0, each);
    top.length = Math.min(top.length, count);
    if (top.length === count) floor = logits[top[count - 1] as number] as number;
  }
  const describe = (each: number): object => {
    const bytes = vocabulary.bytesOf(each, true);
    const logprob = Math.max((logits[each] as number) - largest - Math.log(sum), LEAST_LOGPROB);
    return { token: bytes.toString(), logprob, bytes: [...bytes] };
  };
  return { ...describe(token), top_logprobs: top.map(describe) };
}
