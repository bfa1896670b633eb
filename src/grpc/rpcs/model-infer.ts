import { type CallControl, discard, type InferResponse } from "../../contract/inference.ts";
import type { ModelIdentity, Receiver } from "../../service/api.ts";
import type { Payload } from "../../tensor/payload.ts";
import { noRequest, OK, RpcError } from "../status.ts";
import type { Exchange, Handler } from "../transport/exchange.ts";
import type { Charge } from "../transport/inbox.ts";
import { InferRequestMessage } from "../wire/infer-request.ts";
import { encodeResponse } from "../wire/infer-response.ts";
import type { RpcContext } from "./context.ts";
import { clientRequest, forwardedHeaders, leaseFor } from "./inference.ts";

/** One ModelInfer call. Its charge lasts until the service and the stream have both finished. */
export class ModelInfer implements Handler, Receiver {
  readonly #exchange: Exchange;
  readonly #context: RpcContext;
  #id = "";
  #charge: Charge | undefined;
  #control: CallControl | undefined;
  #running = false;
  #closed = false;

  constructor(exchange: Exchange, context: RpcContext) {
    this.#exchange = exchange;
    this.#context = context;
  }

  message(bytes: Payload, charge: Charge, arrivedUs: number): void {
    const exchange = this.#exchange;
    const { service, options } = this.#context;
    exchange.inbox.close();
    this.#charge = charge;
    try {
      const message = new InferRequestMessage();
      message.read(bytes, charge);
      const forwarded = forwardedHeaders(exchange.headers, options.forwardPattern);
      if (exchange.record) exchange.record.model = message.model;
      this.#id = message.id;
      this.#running = true;
      this.#control = service.infer(
        clientRequest(message, forwarded, false, arrivedUs, exchange.headers),
        this,
      );
    } catch (refusal) {
      this.#running = false;
      exchange.fail(refusal);
    }
  }

  inputEnded(failure: Error | undefined): void {
    this.#exchange.fail(failure ?? noRequest());
  }

  receive(model: ModelIdentity, response: InferResponse | undefined, final: boolean): void {
    if (final) this.#running = false;
    if (!this.#closed) {
      this.#answer(model, response);
      return;
    }
    discard(response);
    if (final) this.#charge?.[Symbol.dispose]();
  }

  closed(): void {
    this.#closed = true;
    if (this.#running) this.#control?.cancel();
    else this.#charge?.[Symbol.dispose]();
  }

  #answer(model: ModelIdentity, response: InferResponse | undefined): void {
    let failure: unknown = response
      ? response.error
      : new RpcError("INTERNAL", "the model sent no response.");
    if (response && !failure) {
      const { parameters, outputs } = response;
      try {
        const version = String(model.version);
        const encoded = encodeResponse({ model: model.name, version, id: this.#id, parameters, outputs });
        this.#exchange.outbox.finish(OK, encoded, leaseFor(encoded, response));
        return;
      } catch (thrown) {
        failure = thrown;
      }
    }
    discard(response);
    this.#exchange.fail(failure);
  }
}
