import { type AnswerLayout, AnswerReader, type Part } from "../../chat/answer-reader.ts";
import { StopScanner } from "../../chat/stop-scanner.ts";
import type { InferResponse } from "../../contract/inference.ts";
import { unpackStrings } from "../../tensor/strings.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { countIn } from "./counts.ts";
import type { Engine, TokenLogprobs } from "./engines/engine.ts";
import { badOutput } from "./errors.ts";

export const COUNT_OUTPUTS = ["num_input_tokens", "num_output_tokens"] as const;
export const CACHED_OUTPUT = "num_cached_tokens";

export type FinishReason = "stop" | "length" | "tool_calls";

/** In tokens. */
export interface Usage {
  readonly prompt: number;
  readonly cached: number | undefined;
  readonly answer: number;
  /** Of the answer. Only a model that streams token by token shows it. */
  readonly reasoning: number;
}

/** What one response adds to a choice. */
export interface Progress {
  readonly parts: readonly Part[];
  readonly logprobs: readonly TokenLogprobs[];
  /** Set in the last. */
  readonly finishReason: FinishReason | undefined;
}

export interface TranscriptOptions {
  readonly model: string;
  readonly stops: readonly string[];
  readonly maxTokens: number | undefined;
  readonly layout: AnswerLayout;
  /** Absent unless they are wanted. */
  readonly readLogprobs: ((output: Buffer) => TokenLogprobs[]) | undefined;
  readonly explain?: Engine["explain"];
}

/** What a model has said in answer to one call. Each response adds to the text and to the count. */
export class Transcript {
  finished = false;
  readonly #options: TranscriptOptions;
  readonly #scanner: StopScanner;
  readonly #reader: AnswerReader;
  /** A token may end in the middle of a character. */
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #promptTokens: number | undefined;
  #cachedTokens: number | undefined;
  #answerTokens: number | undefined;
  #reasoningTokens = 0;
  #reason: string | undefined;

  constructor(options: TranscriptOptions) {
    this.#options = options;
    this.#scanner = new StopScanner(options.stops);
    this.#reader = new AnswerReader(options.layout);
  }

  /** Only the model can count its tokens, so there is none unless it has. */
  get usage(): Usage | undefined {
    const [prompt, answer] = [this.#promptTokens, this.#answerTokens];
    if (prompt === undefined || answer === undefined) return undefined;
    return { prompt, cached: this.#cachedTokens, answer, reasoning: this.#reasoningTokens };
  }

  /** What the client may now see. Throws the response's error. */
  add(response: InferResponse | undefined, final: boolean): Progress {
    if (response?.error) throw this.#options.explain?.(response.error) ?? response.error;
    const { model, readLogprobs } = this.#options;
    const outputs = response?.outputs ?? [];
    const [prompt, count] = COUNT_OUTPUTS.map((name) => countIn(outputs, name, model));
    this.#promptTokens ??= prompt;
    this.#cachedTokens ??= countIn(outputs, CACHED_OUTPUT, model);
    if (count !== undefined) this.#answerTokens = (this.#answerTokens ?? 0) + count;
    const reason = this.#stringIn(outputs, "finish_reason")?.toString();
    if (reason === "stop" || reason === "length") this.#reason = reason;
    const bytes = this.#stringIn(outputs, "text_output");
    const text = this.#scanner.push(this.#decoder.decode(bytes, { stream: !final }), final);
    this.finished = final || this.#scanner.stopped;
    const parts = this.#reader.push(text, this.finished);
    if (parts.length > 0 && parts.every(({ kind }) => kind === "reasoning"))
      this.#reasoningTokens = this.#answerTokens ?? 0;
    const logprobs = readLogprobs && this.#stringIn(outputs, "logprobs");
    return {
      parts,
      logprobs: logprobs ? readLogprobs(logprobs) : [],
      finishReason: this.finished ? this.#finishReason() : undefined,
    };
  }

  #finishReason(): FinishReason {
    const usedUp = (this.#answerTokens ?? 0) >= (this.#options.maxTokens ?? Number.POSITIVE_INFINITY);
    if (!this.#scanner.stopped && (this.#reason ? this.#reason === "length" : usedUp)) return "length";
    return this.#reader.calls > 0 ? "tool_calls" : "stop";
  }

  #stringIn(outputs: readonly Tensor[], name: string): Buffer | undefined {
    const output = outputs.find((each) => each.name === name);
    if (!output) return undefined;
    const strings = output.datatype === "BYTES" ? unpackStrings(output.data) : undefined;
    if (!strings || strings.length > 1) throw badOutput(this.#options.model, name, "must be one string");
    return strings[0];
  }
}
