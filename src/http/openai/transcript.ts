import type { InferResponse } from "../../contract/inference.ts";
import { unpackStrings } from "../../tensor/strings.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { countIn } from "./counts.ts";
import { badOutput } from "./errors.ts";
import { StopScanner } from "./stop-scanner.ts";

export const COUNT_OUTPUTS = ["num_input_tokens", "num_output_tokens"] as const;

export type FinishReason = "stop" | "length";

export interface Usage {
  readonly prompt_tokens: number;
  readonly completion_tokens: number;
  readonly total_tokens: number;
}

/** What a model has said in answer to one prompt. Each response adds to the text and to the count. */
export class Transcript {
  readonly #model: string;
  readonly #maxTokens: number | undefined;
  readonly #scanner: StopScanner;
  /** A token may end in the middle of a character. */
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #promptTokens: number | undefined;
  #completionTokens: number | undefined;
  #reason: FinishReason | undefined;

  constructor(model: string, stops: readonly string[], maxTokens: number | undefined) {
    this.#model = model;
    this.#maxTokens = maxTokens;
    this.#scanner = new StopScanner(stops);
  }

  /** The text has reached a stop sequence. */
  get stopped(): boolean {
    return this.#scanner.stopped;
  }

  get finishReason(): FinishReason {
    if (this.stopped) return "stop";
    const usedUp = (this.#completionTokens ?? 0) >= (this.#maxTokens ?? Number.POSITIVE_INFINITY);
    return this.#reason ?? (usedUp ? "length" : "stop");
  }

  /** Only the model can count its tokens, so there is none unless it has. */
  get usage(): Usage | undefined {
    const [prompt, completion] = [this.#promptTokens, this.#completionTokens];
    if (prompt === undefined || completion === undefined) return undefined;
    return { prompt_tokens: prompt, completion_tokens: completion, total_tokens: prompt + completion };
  }

  /** The text that the client may now see. Throws the response's error. */
  add(response: InferResponse | undefined, final: boolean): string {
    if (response?.error) throw response.error;
    const outputs = response?.outputs ?? [];
    const [prompt, completion] = COUNT_OUTPUTS.map((name) => countIn(outputs, name, this.#model));
    this.#promptTokens ??= prompt;
    if (completion !== undefined) this.#completionTokens = (this.#completionTokens ?? 0) + completion;
    const reason = this.#stringIn(outputs, "finish_reason")?.toString();
    if (reason === "stop" || reason === "length") this.#reason = reason;
    const bytes = this.#stringIn(outputs, "text_output");
    return this.#scanner.push(this.#decoder.decode(bytes, { stream: !final }), final);
  }

  #stringIn(outputs: readonly Tensor[], name: string): Buffer | undefined {
    const output = outputs.find((each) => each.name === name);
    if (!output) return undefined;
    const strings = output.datatype === "BYTES" ? unpackStrings(output.data) : undefined;
    if (!strings || strings.length > 1) throw badOutput(this.#model, name, "must be one string");
    return strings[0];
  }
}
