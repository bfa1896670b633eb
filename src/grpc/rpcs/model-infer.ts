import type { Steps } from "../../base/steps.ts";
import { discard, type InferResponse, type Responder } from "../../contract/inference.ts";
import type { ClientCall } from "../../flow/client-call.ts";
import type { Headers } from "../../http2/header-list.ts";
import type { ModelDescription } from "../../service/api.ts";
import { type Payload, Rope } from "../../tensor/payload.ts";
import { noRequest, OK, RpcError } from "../status.ts";
import type { Exchange, Handler } from "../transport/exchange.ts";
import { growthOf } from "../transport/inbox.ts";
import { InferRequestMessage } from "../wire/infer-request.ts";
import { encodeResponse } from "../wire/infer-response.ts";
import type { RpcContext } from "./context.ts";

/** Headers of the protocol itself, which gRPC's libraries keep from applications too. */
const TRANSPORT_HEADER = /^(:|grpc-|te$|content-(type|length)$)/;

/** One request to a model, in either RPC. */
export abstract class InferJob implements Responder {
  protected readonly exchange: Exchange;
  protected readonly call: ClientCall;
  protected readonly request: InferRequestMessage;
  readonly #context: RpcContext;

  constructor(exchange: Exchange, context: RpcContext, call: ClientCall, streaming: boolean) {
    const { forwardPattern } = context.options;
    this.exchange = exchange;
    this.call = call;
    this.request = new InferRequestMessage(
      streaming,
      forwardPattern && forwarded(exchange.headers, forwardPattern),
    );
    this.#context = context;
  }

  abstract respond(response: InferResponse | undefined, final: boolean): void;
  protected abstract refuse(refusal: unknown): void;

  /** Reads the request and submits it. Only typed contents take steps. */
  start(bytes: Payload): Steps<void> | undefined {
    try {
      this.request.read(bytes);
      if (this.request.hasTypedContents) return this.#decodeAndSubmit();
      this.submit();
    } catch (refusal) {
      this.refuse(refusal);
    }
    return undefined;
  }

  protected submit(): void {
    if (this.exchange.record) this.exchange.record.model = this.request.model;
    this.#context.service.infer(this.call, this.request, this);
  }

  *#decodeAndSubmit(): Steps<void> {
    try {
      yield* this.request.decodeTypedContents(growthOf(this.call, this.#context.options.maxMessageBytes));
      this.submit();
    } catch (refusal) {
      this.refuse(refusal);
    }
  }
}

class UnaryJob extends InferJob {
  respond(response: InferResponse | undefined): void {
    try {
      if (!response) throw new RpcError("INTERNAL", "the model sent no response.");
      if (response.error) throw response.error;
      const { name: model, version } = this.call.model as ModelDescription;
      const { parameters, outputs } = response;
      const encoded = encodeResponse({
        model,
        version: String(version),
        id: this.request.id,
        parameters,
        outputs,
      });
      this.exchange.outbox.finish(OK, encoded, leaseFor(encoded, response));
    } catch (failure) {
      discard(response);
      this.exchange.fail(failure);
    }
  }

  protected refuse(refusal: unknown): void {
    this.exchange.fail(refusal);
  }
}

export function modelInfer(exchange: Exchange, context: RpcContext): Handler {
  exchange.timing.isInference = true;
  return {
    message(bytes, call) {
      exchange.inbox.close();
      return new UnaryJob(exchange, context, call, false).start(bytes);
    },
    inputEnded: (failure) => exchange.fail(failure ?? noRequest()),
  };
}

/** The lease that an encoded response still needs. Small outputs were copied, so theirs goes back now. */
export function leaseFor(encoded: Payload, response: InferResponse | undefined): Disposable | undefined {
  if (encoded instanceof Rope) return response?.lease;
  discard(response);
  return undefined;
}

function forwarded(headers: Headers, pattern: RegExp): [string, string][] {
  // `search`, because `test` keeps state in a pattern with the g flag.
  const names = Object.keys(headers).filter(
    (name) => !TRANSPORT_HEADER.test(name) && name.search(pattern) >= 0,
  );
  return names.map((name) => [name, String(headers[name])]);
}
