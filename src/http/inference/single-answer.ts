import { invalid } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { type CallControl, discard, type InferResponse } from "../../contract/inference.ts";
import type { DeliveredOutput, ModelIdentity, Receiver } from "../../service/api.ts";
import type { Exchange } from "../transport/exchange.ts";
import type { Answer } from "./responses.ts";

/** Turns a call's responses into an exchange's answer. It lets go of the exchange at the final one. */
export interface Relay extends Receiver {
  /** The call was admitted. Its responses may have come already. */
  started(control: CallControl): void;
}

const NOT_ONE =
  "generate expects model to produce exactly 1 response, use generate stream for model that generates " +
  "various number of responses";

/** Waits for the end of a call that must have exactly one response. */
export class SingleAnswer implements Relay {
  readonly #exchange: Exchange;
  readonly #id: string;
  readonly #send: (exchange: Exchange, answer: Answer) => Steps<void>;
  #response: InferResponse<DeliveredOutput> | undefined;

  constructor(exchange: Exchange, id: string, send: (exchange: Exchange, answer: Answer) => Steps<void>) {
    this.#exchange = exchange;
    this.#id = id;
    this.#send = send;
  }

  started(control: CallControl): void {
    this.#exchange.work = control;
  }

  receive(model: ModelIdentity, response: InferResponse<DeliveredOutput> | undefined, final: boolean): void {
    const exchange = this.#exchange;
    if (response && (response.error || this.#response)) {
      discard(response);
      exchange.fail(response.error ?? invalid(NOT_ONE));
    } else if (response) {
      this.#response = response;
      exchange.lease = response.lease;
    }
    if (!final) return;
    if (this.#response) exchange.run(this.#send(exchange, { id: this.#id, model, response: this.#response }));
    else if (exchange.open) exchange.fail(invalid(NOT_ONE));
    exchange.letGo();
  }
}
