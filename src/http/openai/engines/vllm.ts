import { messageOf, quote, StatusError } from "../../../base/status.ts";
import { answerForm } from "../../../chat/answer-form.ts";
import { withBrokenLiterals } from "../../../chat/literal.ts";
import { INT32_MAX } from "../../../chat/settings.ts";
import { compileForm } from "../../../grammar/compile.ts";
import type { Form } from "../../../grammar/form.ts";
import { FieldError } from "../../../tensor/json/fields.ts";
import { type Engine, type Logprob, layoutOf, type TokenLogprobs } from "./engine.ts";
import { forXgrammar } from "./vllm-grammar.ts";

/** The backend turns what vLLM refuses into a fault that names no setting. */
const ABOVE_ZERO = ["top_p", "repetition_penalty"];
/** OpenAI's, for a token that is all but impossible. */
const LEAST_LOGPROB = -9999;

/** A quarter of a worker's, because this runs on the server's thread. */
const MAX_COMPILE_STEPS = 100_000;

interface Candidate {
  readonly logprob: number;
  readonly rank: number;
  readonly decoded_token: string | null;
}

/** Triton's vllm backend. It fails a request with a parameter that it does not know, so none is skipped. */
export const VLLM: Engine = {
  // It cannot be told to have none. vLLM ends an answer where the context does.
  chatMaxTokens: Number(INT32_MAX),
  chatTask(conversation, prompt, names) {
    const { format, toolChoice } = conversation;
    const isBound = format || toolChoice.isRequired || toolChoice.callable.some(({ strict }) => strict);
    const form = isBound ? answerForm(conversation, prompt) : undefined;
    const layout = layoutOf(conversation, prompt);
    const parameters = {
      // The backend wants JSON in a string here.
      structured_outputs:
        form && JSON.stringify({ grammar: grammarOf(form, format ? names.format : "tools") }),
      // The marks of reasoning and of calls may be control tokens.
      ...((layout.reasoning || layout.tools) && {
        skip_special_tokens: false,
        spaces_between_special_tokens: false,
      }),
    };
    return { text: withBrokenLiterals(prompt), parameters, layout };
  },
  check({ settings, extras }, model) {
    if (extras.logit_bias) {
      throw new FieldError(
        "logit_bias",
        `is not supported by model ${quote(model)}: Triton's vllm backend gives vLLM the token ids as strings, ` +
          "which it cannot use. Leave it out.",
      );
    }
    for (const [{ name }, value] of settings)
      if (value === 0 && ABOVE_ZERO.includes(name))
        throw new FieldError(name, `must be above 0 for model ${quote(model)}`);
  },
  readLogprobs,
  explain: explainVllmError,
};

/** Not the schema itself: vLLM skips keywords of a schema in silence, but follows all of a grammar. */
function grammarOf(form: Form, field: string): string {
  try {
    return forXgrammar(compileForm(form, MAX_COMPILE_STEPS));
  } catch (error) {
    if (!(error instanceof StatusError)) throw error;
    throw new FieldError(field, `is refused: ${messageOf(error)}`);
  }
}

/** For each token, Python's JSON of the candidates by id, with the chosen one first. */
function readLogprobs(output: Buffer, count: number): TokenLogprobs[] {
  const json = output
    .toString()
    // An object would sort keys that are numbers.
    .replace(/"(\d+)": \{/g, '"#$1": {')
    .replaceAll('"logprob": -Infinity', `"logprob": ${LEAST_LOGPROB}`);
  const tokens: Record<string, Candidate>[] = JSON.parse(json) ?? [];
  return tokens.map((byId) => {
    const candidates = Object.values(byId);
    const likeliest = candidates.toSorted((a, b) => a.rank - b.rank).slice(0, count);
    return { ...logprobOf(candidates[0] as Candidate), top_logprobs: likeliest.map(logprobOf) };
  });
}

function logprobOf({ logprob, decoded_token }: Candidate): Logprob {
  const token = decoded_token ?? "";
  return { token, logprob, bytes: [...Buffer.from(token)] };
}

/** The backend calls every failure internal, and clients would retry those that are their own. */
export function explainVllmError(error: StatusError): StatusError {
  const refusal = (message: string): StatusError => new StatusError("INVALID_ARG", message, { cause: error });
  const message = error.message.replace(/^Error generating stream: /, "");
  const lengths = /prompt \(length (\d+)\).* longer than the maximum model length of (\d+)/.exec(message);
  if (lengths) {
    return refusal(
      `This model's maximum context length is ${lengths[2]} tokens, but the prompt has ${lengths[1]}. ` +
        "Shorten it, or raise 'max_model_len' in model.json.",
    );
  }
  const isClients = /maximum context length is|does not support '\w+' request|prompt cannot be empty/;
  return isClients.test(message) ? refusal(message) : error;
}
