import type { StatusError } from "../../../base/status.ts";
import type { AnswerLayout } from "../../../chat/answer-reader.ts";
import type { Conversation } from "../../../chat/conversation.ts";
import type { ChatPrompt } from "../../../chat/template.ts";
import type { Sampling } from "../sampling.ts";

export interface Logprob {
  readonly token: string;
  readonly logprob: number;
  readonly bytes: readonly number[];
}

export interface TokenLogprobs extends Logprob {
  readonly top_logprobs: readonly Logprob[];
}

/** What one call asks of a model, beside the client's sampling settings. */
export interface Task {
  readonly text: string;
  /** More members of `sampling_parameters`. */
  readonly parameters: Readonly<Record<string, unknown>>;
  readonly layout: AnswerLayout;
}

/** What runs a language model, and so what it takes in `sampling_parameters` and how it answers. */
export interface Engine {
  /** For a chat that sets no limit. Undefined if its answer then runs until the context is full. */
  readonly chatMaxTokens: number | undefined;
  /** Throws for what it cannot enforce. `fields` name the parts of the request, for errors. */
  chatTask(conversation: Conversation, prompt: ChatPrompt, names: FieldNames): Task;
  /** Of its output `logprobs`, with at most `count` alternatives each. Absent if it gives none. */
  readLogprobs?(output: Buffer, count: number): TokenLogprobs[];
  /** Throws for settings that it cannot take. */
  check?(sampling: Sampling, model: string): void;
  /** What a client should hear of one of its errors. */
  explain?(error: StatusError): StatusError;
}

export interface FieldNames {
  readonly model: string;
  readonly format: string;
}

export function layoutOf({ toolChoice }: Conversation, { syntax, reasoning }: ChatPrompt): AnswerLayout {
  return { reasoning, tools: toolChoice.callable.length > 0 ? { syntax, choice: toolChoice } : undefined };
}
