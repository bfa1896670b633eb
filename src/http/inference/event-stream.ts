import { Queue } from "../../base/queue.ts";
import type { Steps } from "../../base/steps.ts";
import { discard, type InferResponse, type Responder, sizeOf } from "../../contract/inference.ts";
import { JsonWriter } from "../../tensor/json/writer.ts";
import type { Exchange } from "../transport/exchange.ts";
import { errorJson, HTTP_STATUS } from "../transport/status.ts";
import { writeGenerated } from "./responses.ts";

/** The last keeps nginx from holding events back. */
export const EVENT_STREAM_HEADERS = [
  ["Content-Type", "text/event-stream; charset=utf-8"],
  ["Cache-Control", "no-cache"],
  ["X-Accel-Buffering", "no"],
].flat();

/** Triton 2.51 answers 400 when a model fails a stream at its start, and its clients expect that. */
const FAILED_STREAM_STATUS = { ...HTTP_STATUS, INTERNAL: 400 };

/** Sends each response as a server-sent event. Those that arrive together leave in one write. */
export class EventStream implements Responder, Disposable {
  readonly #exchange: Exchange;
  readonly #id: string;
  readonly #writer = new JsonWriter();
  /** The stream owns their leases. */
  readonly #waiting = new Queue<InferResponse>();
  #sending = false;
  #ended = false;

  constructor(exchange: Exchange, id: string) {
    this.#exchange = exchange;
    this.#id = id;
    exchange.lease = this;
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    this.#ended = final;
    if (response) this.#waiting.push(response);
    if (!this.#sending) {
      this.#sending = true;
      process.nextTick(() => this.#exchange.run(this.#sendWaiting()));
    }
    if (response) this.#exchange.encoding(sizeOf(response));
  }

  [Symbol.dispose](): void {
    while (this.#waiting.size > 0) discard(this.#waiting.shift());
  }

  *#sendWaiting(): Steps<void> {
    const exchange = this.#exchange;
    const writer = this.#writer;
    // The first response decides the status; a later error can only be an event.
    const firstError = this.#waiting.first?.item.error;
    exchange.startStream(firstError ? FAILED_STREAM_STATUS[firstError.code] : 200, EVENT_STREAM_HEADERS);
    while (this.#waiting.size > 0) {
      let bytes = 0;
      for (let left = this.#waiting.size; left > 0; left--) {
        const response = this.#waiting.first?.item as InferResponse;
        writer.text("data: ");
        if (response.error) writer.text(errorJson(response.error.message));
        else yield* writeGenerated(writer, exchange, this.#id, response);
        writer.text("\n\n");
        bytes += sizeOf(response);
        discard(this.#waiting.shift());
      }
      exchange.write(writer.take(), bytes);
    }
    this.#sending = false;
    if (this.#ended) exchange.endStream();
  }
}
