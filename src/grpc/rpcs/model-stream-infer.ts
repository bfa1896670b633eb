import { Queue, type QueueNode } from "../../base/queue.ts";
import { invalid, messageOf } from "../../base/status.ts";
import { isDecoupled } from "../../config/tensor-specs.ts";
import { type CallControl, discard, type InferResponse, NO_PARAMETERS } from "../../contract/inference.ts";
import type { ModelIdentity, Receiver, Service } from "../../service/api.ts";
import type { Payload } from "../../tensor/payload.ts";
import { OK, RpcError, type Trailers, trailersOf } from "../status.ts";
import type { Exchange, Handler } from "../transport/exchange.ts";
import type { Charge } from "../transport/inbox.ts";
import { InferRequestMessage } from "../wire/infer-request.ts";
import { encodeStreamResponse } from "../wire/infer-response.ts";
import type { RpcContext } from "./context.ts";
import { clientRequest, type Forwarded, forwardedHeaders, leaseFor } from "./inference.ts";

/** With this many requests unanswered, the stream is not read. */
export const MAX_IN_FLIGHT = 1024;

/** Above this many unsent bytes the models are paused and the stream is not read, until half have left. */
export const MAX_BACKLOG_BYTES = 1024 * 1024;

const EMPTY_FINAL = "triton_enable_empty_final_response";

/** A message for the client, or the error that ends the stream. */
type Reply =
  { readonly bytes: Payload; readonly lease: Disposable | undefined } | { readonly fatal: unknown };

/** One request of a stream. */
class Job implements Receiver {
  readonly #stream: ModelStreamInfer;
  readonly charge: Charge;
  id = "";
  wantsEmptyFinal = false;
  /** Its model had yet to load, so it is not known whether that is decoupled. */
  awaitsLoad = false;
  control: CallControl | undefined;
  running: QueueNode<Job> | undefined;
  /** Its place among the requests that are answered in order, if it is one of them. */
  turn: QueueNode<Job> | undefined;
  /** The answer that waits for its turn. */
  reply: Reply | undefined;

  constructor(stream: ModelStreamInfer, charge: Charge) {
    this.#stream = stream;
    this.charge = charge;
  }

  receive(model: ModelIdentity, response: InferResponse | undefined, final: boolean): void {
    this.#stream.receive(this, model, response, final);
  }
}

/**
 * One ModelStreamInfer call. Requests to ordinary models, whichever they are, are answered in the order
 * of their arrival, refusals included. Responses of decoupled models leave as they are made.
 */
export class ModelStreamInfer implements Handler {
  readonly #exchange: Exchange;
  readonly #service: Service;
  readonly #forwarded: Forwarded;
  /** Whether a model's error ends the stream, and becomes its status. */
  readonly #errorsAreFatal: boolean;
  /** Until the service has sent their final response. */
  readonly #running = new Queue<Job>();
  readonly #ordered = new Queue<Job>();
  #inFlight = 0;
  #behind = false;
  /** Set once no more requests will come. */
  #ending: Trailers | undefined;
  #closed = false;

  constructor(exchange: Exchange, { service, options }: RpcContext) {
    this.#exchange = exchange;
    this.#service = service;
    this.#forwarded = forwardedHeaders(exchange.headers, options.forwardPattern);
    this.#errorsAreFatal = exchange.headers.triton_grpc_error === "true";
  }

  message(bytes: Payload, charge: Charge, arrivedUs: number): void {
    const message = new InferRequestMessage();
    const job = new Job(this, charge);
    this.#inFlight += 1;
    job.running = this.#running.push(job);
    job.turn = this.#ordered.push(job);
    try {
      message.read(bytes, charge);
      if (this.#isDecoupled(message)) this.#leaveOrder(job);
      job.awaitsLoad = this.#service.onDemand?.mustLoad(message.model) === true;
      if (this.#exchange.record) this.#exchange.record.model = message.model;
      job.id = message.id;
      job.wantsEmptyFinal = wantsEmptyFinal(message);
      job.control = this.#service.infer(
        clientRequest(message, this.#forwarded, true, arrivedUs, this.#exchange.headers),
        job,
      );
      if (this.#closed) job.control.cancel();
      else if (this.#behind) job.control.setPaused(true);
      this.#adjust();
    } catch (refusal) {
      this.#refuse(job, message, refusal);
    }
  }

  inputEnded(failure: Error | undefined): void {
    this.#ending = failure ? trailersOf(failure) : OK;
    this.#adjust();
  }

  receive(job: Job, model: ModelIdentity, response: InferResponse | undefined, final: boolean): void {
    if (!final)
      this.#leaveOrder(job); // Only a decoupled model does this.
    else if (job.awaitsLoad && this.#isDecoupled({ model: model.name, version: `${model.version}` }))
      this.#leaveOrder(job);
    const isWanted = !this.#closed && (response || job.wantsEmptyFinal || job.turn);
    if (!isWanted) discard(response);
    this.#deliver(job, isWanted ? this.#encode(job, model, response, final) : undefined, final);
  }

  wrote(): void {
    this.#adjust();
  }

  closed(): void {
    this.#closed = true;
    for (let job = this.#ordered.shift(); job; job = this.#ordered.shift()) {
      job.turn = undefined;
      if (job.reply && "lease" in job.reply) job.reply.lease?.[Symbol.dispose]();
      if (job.reply) job.charge[Symbol.dispose]();
    }
    for (const { control } of [...this.#running]) {
      control?.cancel();
      if (this.#behind) control?.setPaused(false);
    }
  }

  #isDecoupled({ model, version }: Pick<InferRequestMessage, "model" | "version">): boolean {
    try {
      return isDecoupled(this.#service.modelConfig(model, version));
    } catch {
      return false; // `infer` gives the reason.
    }
  }

  #leaveOrder(job: Job): void {
    if (job.turn) this.#ordered.remove(job.turn);
    job.turn = undefined;
  }

  #refuse(job: Job, { model, version, id }: InferRequestMessage, refusal: unknown): void {
    if (refusal instanceof RpcError) {
      this.#exchange.inbox.close();
      this.#ending = trailersOf(refusal);
      this.#leaveOrder(job);
      this.#deliver(job, undefined, true);
      return;
    }
    const answer = { model, version, id, parameters: NO_PARAMETERS, outputs: [] };
    this.#deliver(
      job,
      { bytes: encodeStreamResponse(answer, true, describe(refusal)), lease: undefined },
      true,
    );
  }

  #encode(job: Job, model: ModelIdentity, response: InferResponse | undefined, final: boolean): Reply {
    let fatal: unknown = response?.error;
    if (!(fatal && this.#errorsAreFatal)) {
      const answer = {
        model: model.name,
        version: String(model.version),
        id: job.id,
        parameters: response?.parameters ?? NO_PARAMETERS,
        outputs: response?.outputs ?? [],
      };
      try {
        const bytes = encodeStreamResponse(answer, final, response?.error ? describe(response.error) : "");
        return { bytes, lease: leaseFor(bytes, response) };
      } catch (thrown) {
        fatal = thrown;
      }
    }
    discard(response);
    return { fatal };
  }

  #deliver(job: Job, reply: Reply | undefined, final: boolean): void {
    if (final && job.running) this.#running.remove(job.running);
    if (job.turn) {
      job.reply = reply;
    } else {
      if (reply) this.#send(reply);
      if (final) this.#retire(job);
    }
    for (let first = this.#ordered.first?.item; first?.reply; first = this.#ordered.first?.item) {
      this.#ordered.shift();
      this.#send(first.reply);
      this.#retire(first);
    }
    this.#adjust();
  }

  #send(reply: Reply): void {
    if ("fatal" in reply) this.#exchange.fail(reply.fatal);
    else this.#exchange.outbox.send(reply.bytes, reply.lease);
  }

  #retire(job: Job): void {
    this.#inFlight -= 1;
    job.charge[Symbol.dispose]();
  }

  /** Brings the flow in both directions, and the end of the stream, in line with what is under way. */
  #adjust(): void {
    if (this.#closed) return;
    const { inbox, outbox } = this.#exchange;
    const behind = outbox.backlogBytes > (this.#behind ? MAX_BACKLOG_BYTES / 2 : MAX_BACKLOG_BYTES);
    if (behind !== this.#behind) {
      this.#behind = behind;
      // A model that is resumed may answer at once, and so put the reader behind again.
      for (const { control } of [...this.#running]) if (behind === this.#behind) control?.setPaused(behind);
    }
    if (!this.#ending) inbox.setPaused(this.#behind || this.#inFlight >= MAX_IN_FLIGHT);
    else if (this.#inFlight === 0) outbox.finish(this.#ending);
  }
}

function wantsEmptyFinal({ parameters }: InferRequestMessage): boolean {
  const wanted = parameters.get(EMPTY_FINAL) ?? false;
  if (typeof wanted === "boolean") return wanted;
  throw invalid(`invalid value type for '${EMPTY_FINAL}' parameter, expected bool_param.`);
}

/** Clients take an empty error_message for success. */
function describe(error: unknown): string {
  return messageOf(error) || "the model failed and gave no reason";
}
