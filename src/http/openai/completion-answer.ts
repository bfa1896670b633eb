import { randomUUID } from "node:crypto";
import { toStatus } from "../../base/status.ts";
import { discard, type InferResponse, type Responder } from "../../contract/inference.ts";
import { EVENT_STREAM_HEADERS } from "../inference/event-stream.ts";
import type { Exchange } from "../transport/exchange.ts";
import { HTTP_STATUS } from "../transport/status.ts";
import type { Dialect } from "./dialects.ts";
import { openAiError } from "./errors.ts";
import type { FinishReason, Transcript } from "./transcript.ts";

export interface CompletionOptions {
  readonly model: string;
  readonly dialect: Dialect;
  /** Goes before the model's text. */
  readonly echo: string;
  readonly stream: boolean;
  readonly includeUsage: boolean;
}

/** Turns the responses of one call into a completion, whole or as server-sent events. */
export class CompletionAnswer implements Responder {
  readonly id: string;
  readonly #exchange: Exchange;
  readonly #options: CompletionOptions;
  readonly #transcript: Transcript;
  readonly #created = Math.floor(Date.now() / 1000);
  /** Not yet sent. */
  #text: string;
  #streaming = false;

  constructor(exchange: Exchange, options: CompletionOptions, transcript: Transcript) {
    this.id = options.dialect.idPrefix + randomUUID().replaceAll("-", "");
    this.#exchange = exchange;
    this.#options = options;
    this.#transcript = transcript;
    this.#text = options.echo;
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    try {
      if (!this.#exchange.open) return;
      const text = this.#transcript.add(response, final);
      const finished = final || this.#transcript.stopped;
      this.#text += text;
      if (this.#options.stream) this.#sendPiece(finished);
      else if (finished) this.#sendWhole();
      else this.#exchange.call.reserve(Buffer.byteLength(text));
    } catch (thrown) {
      this.#fail(thrown);
    } finally {
      discard(response);
    }
  }

  #sendWhole(): void {
    const { dialect } = this.#options;
    const { finishReason, usage } = this.#transcript;
    const choices = [choice(dialect.whole(this.#text), finishReason)];
    this.#exchange.sendJson(this.#document(dialect.object, choices, usage));
  }

  /** The head waits for the first response, so that a request which fails at once gets a status. */
  #sendPiece(finished: boolean): void {
    const { dialect, includeUsage } = this.#options;
    const first = !this.#streaming;
    this.#streaming = true;
    this.#exchange.startStream(200, EVENT_STREAM_HEADERS);
    const chunk = (choices: object[], usage: object | null = null): string =>
      this.#document(dialect.chunkObject, choices, includeUsage ? usage : undefined);
    if (first || this.#text !== "") this.#write(chunk([choice(dialect.piece(this.#text, first), null)]));
    this.#text = "";
    if (!finished) return;
    this.#write(chunk([choice(dialect.piece("", false), this.#transcript.finishReason)]));
    if (includeUsage) this.#write(chunk([], this.#transcript.usage));
    this.#write("[DONE]");
    this.#exchange.endStream();
  }

  #fail(thrown: unknown): void {
    if (!this.#streaming) {
      this.#exchange.fail(thrown);
      return;
    }
    this.#exchange.logFault(thrown);
    const error = toStatus(thrown);
    this.#write(openAiError(error.message, HTTP_STATUS[error.code], error));
    this.#exchange.endStream();
  }

  #document(object: string, choices: object[], usage: object | null | undefined): string {
    return JSON.stringify({
      id: this.id,
      object,
      created: this.#created,
      model: this.#options.model,
      choices,
      usage,
    });
  }

  #write(data: string): void {
    this.#exchange.write(Buffer.from(`data: ${data}\n\n`));
  }
}

function choice(text: object, reason: FinishReason | null): object {
  return { index: 0, ...text, logprobs: null, finish_reason: reason };
}
