import { type AnswerWriter, event, newId } from "./choices.ts";
import type { Sampling } from "./sampling.ts";
import type { FinishReason, Progress, Usage } from "./transcript.ts";

/** One choice, as either kind of completion writes it. */
export interface ChoiceWriter {
  add(progress: Progress): void;
  /** The members that hold what has been added. In a stream, those of the next chunk, or undefined for none. */
  take(stream: boolean): object | undefined;
}

/** Where the two kinds of completion differ. */
export interface Dialect {
  readonly idPrefix: string;
  readonly object: string;
  readonly chunkObject: string;
  /** The members of the chunk that ends a choice. */
  readonly noText: object;
  writerFor(choice: number): ChoiceWriter;
}

/** Writes a completion, whole or as chunks. */
export class CompletionWriter implements AnswerWriter {
  readonly id: string;
  readonly #model: string;
  readonly #dialect: Dialect;
  readonly #sampling: Sampling;
  readonly #created = Math.floor(Date.now() / 1000);
  readonly #writers: ChoiceWriter[] = [];
  readonly #reasons: (FinishReason | undefined)[] = [];

  constructor(model: string, dialect: Dialect, sampling: Sampling) {
    this.id = newId(dialect.idPrefix);
    this.#model = model;
    this.#dialect = dialect;
    this.#sampling = sampling;
  }

  add(index: number, progress: Progress): string {
    const { finishReason } = progress;
    const writer = this.#writers[index] ?? this.#dialect.writerFor(index);
    this.#writers[index] = writer;
    this.#reasons[index] = finishReason;
    writer.add(progress);
    if (!this.#sampling.stream) return "";
    let chunks = "";
    for (let piece = writer.take(true); piece; piece = writer.take(true))
      chunks += this.#chunk([choice(index, piece, undefined)]);
    return finishReason ? chunks + this.#chunk([choice(index, this.#dialect.noText, finishReason)]) : chunks;
  }

  end(usage: Usage | undefined): string {
    const { stream, includeUsage } = this.#sampling;
    if (stream) return (includeUsage && usage ? this.#chunk([], usageOf(usage)) : "") + event("[DONE]");
    const choices = this.#writers.map((writer, index) =>
      choice(index, writer.take(false), this.#reasons[index]),
    );
    return this.#document(this.#dialect.object, choices, usage && usageOf(usage));
  }

  fail(error: string): string {
    return event(error);
  }

  #chunk(choices: object[], usage: object | null = null): string {
    return event(
      this.#document(this.#dialect.chunkObject, choices, this.#sampling.includeUsage ? usage : undefined),
    );
  }

  #document(object: string, choices: object[], usage: object | null | undefined): string {
    return JSON.stringify({
      id: this.id,
      object,
      created: this.#created,
      model: this.#model,
      choices,
      usage,
    });
  }
}

function choice(index: number, members: object | undefined, reason: FinishReason | undefined): object {
  return { index, logprobs: null, ...members, finish_reason: reason ?? null };
}

function usageOf({ prompt, cached, answer, reasoning }: Usage): object {
  return {
    prompt_tokens: prompt,
    completion_tokens: answer,
    total_tokens: prompt + answer,
    ...(cached !== undefined && { prompt_tokens_details: { cached_tokens: cached } }),
    ...(reasoning > 0 && { completion_tokens_details: { reasoning_tokens: reasoning } }),
  };
}
