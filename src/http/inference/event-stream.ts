import type { Steps } from "../../base/steps.ts";
import { type CallControl, discard, type InferResponse } from "../../contract/inference.ts";
import type { DeliveredOutput, ModelIdentity } from "../../service/api.ts";
import { JsonWriter } from "../../tensor/json/writer.ts";
import type { Exchange } from "../transport/exchange.ts";
import { errorJson, HTTP_STATUS } from "../transport/status.ts";
import { Backlog, EVENT_STREAM_HEADERS } from "./backlog.ts";
import { type Answer, writeGenerated } from "./responses.ts";
import type { Relay } from "./single-answer.ts";

/** Counted for each response beside its data, so that empty ones add up too. */
const EVENT_BYTES = 128;

/** Triton 2.51 answers 400 when a model fails a stream at its start, and its clients expect that. */
const FAILED_STREAM_STATUS = { ...HTTP_STATUS, INTERNAL: 400 };

/** Sends each response as a server-sent event. Those that arrive together leave in one write. */
export class EventStream implements Relay {
  readonly #exchange: Exchange;
  readonly #id: string;
  readonly #backlog = new Backlog();
  readonly #writer = new JsonWriter();
  /** The stream owns their leases. The first `#encoded` are done with. */
  readonly #waiting: Answer[] = [];
  #encoded = 0;
  #sending = false;
  #ended = false;

  constructor(exchange: Exchange, id: string) {
    this.#exchange = exchange;
    this.#id = id;
  }

  started(control: CallControl): void {
    this.#exchange.work = this;
    this.#backlog.started(control);
  }

  cancel(): void {
    for (const { response } of this.#waiting.splice(0).slice(this.#encoded)) discard(response);
    this.#backlog.cancel();
  }

  receive(model: ModelIdentity, response: InferResponse<DeliveredOutput> | undefined, final: boolean): void {
    const exchange = this.#exchange;
    this.#ended = final;
    if (!exchange.open) discard(response);
    else if (response) {
      this.#waiting.push({ id: this.#id, model, response });
      this.#backlog.add(sizeOf(response));
    }
    if (!this.#sending) {
      this.#sending = true;
      process.nextTick(() => exchange.run(this.#sendWaiting()));
    }
    if (final) exchange.letGo();
  }

  *#sendWaiting(): Steps<void> {
    const exchange = this.#exchange;
    // The first response decides the status; a later error can only be an event.
    const firstError = this.#waiting[0]?.response.error;
    exchange.startStream(firstError ? FAILED_STREAM_STATUS[firstError.code] : 200, EVENT_STREAM_HEADERS);
    while (this.#waiting.length > 0) {
      let bytes = 0;
      for (const answer of this.#waiting.slice()) {
        yield* this.#writeEvent(answer);
        bytes += sizeOf(answer.response);
        this.#encoded += 1;
        discard(answer.response);
      }
      this.#waiting.splice(0, this.#encoded);
      this.#encoded = 0;
      exchange.write(this.#writer.take(), () => this.#backlog.add(-bytes));
    }
    this.#sending = false;
    if (this.#ended) exchange.endStream();
  }

  *#writeEvent(answer: Answer): Steps<void> {
    const { error } = answer.response;
    this.#writer.text("data: ");
    if (error) this.#writer.text(errorJson(error.message));
    else yield* writeGenerated(this.#writer, answer);
    this.#writer.text("\n\n");
  }
}

function sizeOf(response: InferResponse): number {
  let bytes = EVENT_BYTES + (response.error?.message.length ?? 0);
  for (const output of response.outputs) bytes += output.data.length;
  return bytes;
}
