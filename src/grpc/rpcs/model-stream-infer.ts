import { invalid, messageOf, toStatus } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { discard, errorResponse, type InferResponse, NO_PARAMETERS } from "../../contract/inference.ts";
import type { ClientCall } from "../../flow/client-call.ts";
import type { Payload } from "../../tensor/payload.ts";
import { OK, RpcError, type Trailers, trailersOf } from "../status.ts";
import type { Exchange, Handler } from "../transport/exchange.ts";
import { encodeStreamResponse } from "../wire/infer-response.ts";
import type { RpcContext } from "./context.ts";
import { InferJob, leaseFor } from "./model-infer.ts";

/** With this many requests unanswered, or this part of the budget in them, the stream is not read. */
export const MAX_IN_FLIGHT = 1024;
const MAX_BUDGET_SHARE = 1 / 4;

const EMPTY_FINAL = "triton_enable_empty_final_response";

class StreamJob extends InferJob {
  /** Hears of its end, with the error that is to end the stream if there is one. */
  readonly #ended: (failure?: RpcError) => void;
  readAhead = false;
  #refused = false;

  constructor(
    exchange: Exchange,
    context: RpcContext,
    call: ClientCall,
    ended: (failure?: RpcError) => void,
  ) {
    super(exchange, context, call, true);
    call.streamsInOrder = false;
    this.#ended = ended;
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    const { exchange, request } = this;
    const model = this.#refused ? undefined : this.call.model;
    const { error, parameters = NO_PARAMETERS, outputs = [] } = response ?? {};
    this.call.timing.isAnswered = final;
    try {
      if (error && model && exchange.headers.triton_grpc_error === "true") throw error;
      if (response || !model?.decoupled || request.parameters.get(EMPTY_FINAL)) {
        const version = model ? String(model.version) : request.version;
        const answer = { model: request.model, version, id: request.id, parameters, outputs };
        // Clients take an empty error_message for success.
        const message = error ? messageOf(error) || "the model failed and gave no reason" : "";
        const bytes = encodeStreamResponse(answer, final, message);
        exchange.outbox.send(bytes, leaseFor(bytes, response));
      }
    } catch (fatal) {
      discard(response);
      exchange.fail(fatal);
    }
    if (final) this.#end();
  }

  protected override submit(): void {
    if (typeof (this.request.parameters.get(EMPTY_FINAL) ?? false) !== "boolean")
      throw invalid(`invalid value type for '${EMPTY_FINAL}' parameter, expected bool_param.`);
    if (this.readAhead) this.call.readAhead();
    super.submit();
  }

  protected refuse(refusal: unknown): void {
    this.#refused = true;
    this.call.timing.calls.refused();
    this.exchange.logFault(refusal, this.call.timing);
    if (refusal instanceof RpcError) this.#end(refusal);
    else this.call.respond(this, errorResponse(toStatus(refusal)), true);
  }

  #end(failure?: RpcError): void {
    this.call.close();
    this.#ended(failure);
  }
}

/**
 * One ModelStreamInfer RPC. Requests to ordinary models, whichever they are, are answered in the order of
 * their arrival, refusals included. Responses of decoupled models leave as they are made.
 */
export class ModelStreamInfer implements Handler {
  readonly #exchange: Exchange;
  readonly #context: RpcContext;
  #inFlight = 0;
  #inFlightBytes = 0;
  /** Set once no more requests will come. */
  #ending: Trailers | undefined;
  #adjustDue = false;

  constructor(exchange: Exchange, context: RpcContext) {
    exchange.timesEachMessage = true;
    this.#exchange = exchange;
    this.#context = context;
  }

  message(bytes: Payload, call: ClientCall): Steps<void> | undefined {
    const { length } = bytes;
    this.#inFlight += 1;
    this.#inFlightBytes += length;
    const job = new StreamJob(this.#exchange, this.#context, call, (failure) => {
      this.#inFlight -= 1;
      this.#inFlightBytes -= length;
      if (failure) this.#exchange.inbox.abort(failure);
      this.flowChanged();
    });
    job.readAhead = this.#inFlight > MAX_IN_FLIGHT;
    const steps = job.start(bytes);
    this.#adjust();
    return steps;
  }

  inputEnded(failure: Error | undefined): void {
    this.#ending = failure ? trailersOf(failure) : OK;
    this.#adjust();
  }

  /** Not at once: reading on would submit requests from inside a scheduler. */
  flowChanged(): void {
    if (this.#adjustDue) return;
    this.#adjustDue = true;
    queueMicrotask(() => {
      this.#adjustDue = false;
      this.#adjust();
    });
  }

  /** Brings the reading, and the end of the stream, in line with what is under way. */
  #adjust(): void {
    const { inbox, outbox, client } = this.#exchange;
    const isFull =
      this.#inFlight >= MAX_IN_FLIGHT || this.#inFlightBytes > client.budget.limitBytes * MAX_BUDGET_SHARE;
    if (!this.#ending) inbox.setPaused(client.isBehind || (isFull && !client.mustRead));
    else if (this.#inFlight === 0) outbox.finish(this.#ending);
  }
}
