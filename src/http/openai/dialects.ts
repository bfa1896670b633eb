import type { Neutral } from "./fields.ts";

/** Where the two kinds of completion differ, once there is a prompt. */
export interface Dialect {
  readonly idPrefix: string;
  readonly object: string;
  readonly chunkObject: string;
  readonly usualMaxTokens: number;
  readonly neutral: Neutral;
  /** The members of a choice that hold its text. */
  whole(text: string): object;
  piece(text: string, first: boolean): object;
}

const NEUTRAL: Neutral = { n: ["1"], logit_bias: ["{}"] };

export const TEXT: Dialect = {
  idPrefix: "cmpl-",
  object: "text_completion",
  chunkObject: "text_completion",
  usualMaxTokens: 16,
  neutral: { ...NEUTRAL, best_of: ["1"], suffix: ['""'] },
  whole: (text) => ({ text }),
  piece: (text) => ({ text }),
};

export const CHAT: Dialect = {
  idPrefix: "chatcmpl-",
  object: "chat.completion",
  chunkObject: "chat.completion.chunk",
  usualMaxTokens: 1024,
  neutral: {
    ...NEUTRAL,
    logprobs: ["false"],
    top_logprobs: ["0"],
    tools: ["[]"],
    // With no tools, these two change nothing.
    tool_choice: ['"none"', '"auto"'],
    parallel_tool_calls: ["false", "true"],
    response_format: ['{"type":"text"}'],
    modalities: ['["text"]'],
    service_tier: ['"auto"', '"default"'],
    verbosity: ['"medium"'],
    store: ["false"],
  },
  whole: (content) => ({ message: { role: "assistant", content, refusal: null } }),
  piece(content, first) {
    if (first) return { delta: { role: "assistant", content } };
    return { delta: content === "" ? {} : { content } };
  },
};
