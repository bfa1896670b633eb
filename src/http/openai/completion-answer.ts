import { randomUUID } from "node:crypto";
import { toStatus } from "../../base/status.ts";
import { discard, type InferResponse } from "../../contract/inference.ts";
import { Backlog, EVENT_STREAM_HEADERS } from "../inference/backlog.ts";
import type { Exchange } from "../transport/exchange.ts";
import { HTTP_STATUS } from "../transport/status.ts";
import type { Dialect } from "./dialects.ts";
import { openAiError } from "./errors.ts";
import type { FinishReason, Transcript } from "./transcript.ts";

export interface CompletionWish {
  readonly model: string;
  readonly dialect: Dialect;
  /** Goes before the model's text. */
  readonly echo: string;
  readonly stream: boolean;
  readonly includeUsage: boolean;
}

/** Turns the responses of one call into a completion, whole or as server-sent events. */
export class CompletionAnswer {
  readonly id: string;
  /** It controls the call, which is cancelled when the exchange closes. */
  readonly backlog = new Backlog();
  readonly #exchange: Exchange;
  readonly #wish: CompletionWish;
  readonly #transcript: Transcript;
  readonly #created = Math.floor(Date.now() / 1000);
  /** Not yet sent. */
  #text: string;
  #streaming = false;

  constructor(exchange: Exchange, wish: CompletionWish, transcript: Transcript) {
    this.id = wish.dialect.idPrefix + randomUUID().replaceAll("-", "");
    this.#exchange = exchange;
    this.#wish = wish;
    this.#transcript = transcript;
    this.#text = wish.echo;
    exchange.work = this.backlog;
  }

  receive(response: InferResponse | undefined, final: boolean): void {
    try {
      if (!this.#exchange.open) return;
      const text = this.#transcript.add(response, final);
      const finished = final || this.#transcript.stopped;
      this.#text += text;
      if (this.#wish.stream) this.#sendPiece(finished);
      else if (finished) this.#sendWhole();
      else this.#exchange.take(Buffer.byteLength(text));
    } catch (thrown) {
      this.#fail(thrown);
    } finally {
      discard(response);
    }
  }

  #sendWhole(): void {
    const { dialect } = this.#wish;
    const { finishReason, usage } = this.#transcript;
    const choices = [choice(dialect.whole(this.#text), finishReason)];
    this.#exchange.sendJson(this.#document(dialect.object, choices, usage));
  }

  /** The head waits for the first response, so that a request which fails at once gets a status. */
  #sendPiece(finished: boolean): void {
    const { dialect, includeUsage } = this.#wish;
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
    const error = toStatus(thrown);
    this.#write(openAiError(error.message, HTTP_STATUS[error.code], error));
    this.#exchange.endStream();
  }

  #document(object: string, choices: object[], usage: object | null | undefined): string {
    return JSON.stringify({
      id: this.id,
      object,
      created: this.#created,
      model: this.#wish.model,
      choices,
      usage,
    });
  }

  #write(data: string): void {
    const event = Buffer.from(`data: ${data}\n\n`);
    this.backlog.add(event.length);
    this.#exchange.write(event, () => this.backlog.add(-event.length));
  }
}

function choice(text: object, reason: FinishReason | null): object {
  return { index: 0, ...text, logprobs: null, finish_reason: reason };
}
