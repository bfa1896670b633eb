import { MAX_TOP_LOGPROBS } from "../../chat/settings.ts";
import type { Fields } from "../../tensor/json/fields.ts";
import { type ChoiceWriter, CompletionWriter } from "./completion-writer.ts";
import type { TokenLogprobs } from "./engines/engine.ts";
import type { Served, TextGenerator } from "./generator.ts";
import { MAX_CHOICES, readSampling } from "./sampling.ts";
import type { Progress } from "./transcript.ts";

/** OpenAI's. */
const USUAL_MAX_TOKENS = 16;

export function complete(generator: TextGenerator, served: Served, fields: Fields): void {
  const sampling = readSampling(
    fields,
    "max_completion_tokens",
    fields.integer("logprobs", 0n, MAX_TOP_LOGPROBS),
  );
  const { n, logprobs } = sampling;
  const prompts = fields.texts("prompt", Math.floor(MAX_CHOICES / n));
  const echo = fields.boolean("echo") ?? false;
  if (echo && logprobs !== undefined)
    throw fields.error("echo", "cannot go with 'logprobs': those of a prompt are not computed");
  fields.finish({ best_of: [`${n}`], suffix: ['""'] });
  const writer = new CompletionWriter(
    served.id,
    {
      idPrefix: "cmpl-",
      object: "text_completion",
      chunkObject: "text_completion",
      noText: { text: "" },
      writerFor: (choice) =>
        new TextChoice(prompts[Math.floor(choice / n)] as string, echo, logprobs !== undefined),
    },
    sampling,
  );
  const tasks = prompts.map((text) => ({ text, parameters: {}, layout: {} }));
  generator.complete(served, tasks, sampling, USUAL_MAX_TOKENS, writer);
}

class TextChoice implements ChoiceWriter {
  #text: string;
  #logprobs: TokenLogprobs[] | undefined;
  #offset: number;
  #isFirst = true;

  constructor(prompt: string, echo: boolean, hasLogprobs: boolean) {
    this.#text = echo ? prompt : "";
    this.#logprobs = hasLogprobs ? [] : undefined;
    this.#offset = hasLogprobs ? [...prompt].length : 0;
  }

  add({ parts, logprobs }: Progress): void {
    for (const { text } of parts) this.#text += text;
    for (const token of logprobs) this.#logprobs?.push(token);
  }

  take(): object | undefined {
    const [text, tokens] = [this.#text, this.#logprobs?.splice(0)];
    if (!this.#isFirst && text === "" && !tokens?.length) return undefined;
    this.#isFirst = false;
    this.#text = "";
    return { text, logprobs: tokens ? this.#columnsOf(tokens) : null };
  }

  #columnsOf(tokens: readonly TokenLogprobs[]): object {
    return {
      tokens: tokens.map(({ token }) => token),
      token_logprobs: tokens.map(({ logprob }) => logprob),
      top_logprobs: tokens.map((chosen) =>
        Object.fromEntries([...chosen.top_logprobs, chosen].map(({ token, logprob }) => [token, logprob])),
      ),
      text_offset: tokens.map(({ token }) => {
        const offset = this.#offset;
        this.#offset += [...token].length;
        return offset;
      }),
    };
  }
}
