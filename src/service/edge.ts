import type { ByteBudget } from "../base/budget.ts";
import type { Clock } from "../base/clock.ts";
import { Leases } from "../base/lease.ts";
import { invalid, quote, StatusError, toStatus } from "../base/status.ts";
import { isDecoupled } from "../config/tensor-specs.ts";
import type { Trace } from "../contract/call.ts";
import { NO_CONTEXT } from "../contract/call.ts";
import {
  type CallControl,
  discard,
  errorResponse,
  type InferRequest,
  type InferResponse,
  type Responder,
  SEQUENCE_START,
} from "../contract/inference.ts";
import type { Lifecycle } from "../lifecycle/lifecycle.ts";
import type { Demand } from "../lifecycle/on-demand/demand.ts";
import { shuttingDown } from "../lifecycle/shutdown.ts";
import type { Generation } from "../model/generation.ts";
import type { Tracer } from "../tracing/tracer.ts";
import type { Admission, ClientRequest, DeliveredOutput, Receiver } from "./api.ts";
import type { ClientMemory, RegionSlice } from "./client-memory.ts";
import { Delivery } from "./delivery.ts";
import { toInferRequest, versionOf } from "./request.ts";

export interface InferenceParts {
  readonly lifecycle: Lifecycle;
  readonly memory: ClientMemory;
  readonly tracer: Tracer;
  readonly budget: ByteBudget;
  readonly clock: Clock;
}

/** Where clients' requests are admitted. At shutdown it closes, and the models behind it stay open. */
export class Edge {
  /** One for each request that has been admitted and has not ended. */
  readonly accepted = new Leases();
  readonly #parts: InferenceParts;
  #closed = false;
  /** True while a request goes on that was accepted before its model had loaded. */
  #resuming = false;

  constructor(parts: InferenceParts) {
    this.#parts = parts;
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** From now on only open sequences get in. */
  close(): void {
    this.#closed = true;
  }

  infer(client: ClientRequest, receiver: Receiver): CallControl {
    const request = toInferRequest(client);
    const open = !this.#closed || this.#resuming;
    const { demand } = this.#parts.lifecycle;
    return demand?.holdsUp(client.model, versionOf(client.version), request)
      ? this.#postpone(demand, client, request, receiver, open)
      : this.#submit(client, request, receiver, open);
  }

  /** See `OnDemandService`. */
  whenLoaded(
    demand: Demand,
    name: string,
    use: (admission: Admission) => void,
    refuse: (refusal: StatusError) => void,
  ): CallControl {
    if (this.#closed) throw shuttingDown();
    return this.#wait(demand, name, () => void use(this.#admission()), refuse);
  }

  #admission(): Admission {
    const lease = this.accepted.take();
    return {
      resume: (step) => {
        const before = this.#resuming;
        this.#resuming = true;
        try {
          return step();
        } finally {
          this.#resuming = before;
        }
      },
      [Symbol.dispose]: () => lease[Symbol.dispose](),
    };
  }

  #postpone(
    demand: Demand,
    client: ClientRequest,
    request: InferRequest,
    receiver: Receiver,
    open: boolean,
  ): CallControl {
    const { model: name } = client;
    // The first request of its sequence may be among those that wait.
    const mayContinue = request.sequenceId !== undefined && !(request.flags & SEQUENCE_START);
    if (!open && !(mayContinue && demand.isAwaited(name))) throw shuttingDown();
    return this.#wait(
      demand,
      name,
      () => this.#submit(client, request, receiver, open),
      (refusal) =>
        receiver.receive({ name, version: versionOf(client.version) }, errorResponse(refusal), true),
    );
  }

  /** A request counts as accepted while it waits. */
  #wait(
    demand: Demand,
    name: string,
    start: () => CallControl | undefined,
    refuse: (refusal: StatusError) => void,
  ): CallControl {
    const control = demand.postpone(
      name,
      () => {
        using _waited = lease;
        return start();
      },
      (refusal) => {
        using _waited = lease;
        refuse(refusal);
      },
    );
    const lease = this.accepted.take();
    return control;
  }

  /** Finding the model and leasing it are one synchronous step. */
  #submit(client: ClientRequest, request: InferRequest, receiver: Receiver, open: boolean): CallControl {
    const { memory } = this.#parts;
    const model = this.#find(client, request, open);
    const delivery = Delivery.for(client.outputs, model, memory);
    const reply = new Reply(client, model, receiver, delivery, this.#parts, this.accepted.take());
    try {
      const whole = reply.withSharedInputs(request);
      return model.submit(whole, reply.trace ? { caller: undefined, trace: reply.trace } : NO_CONTEXT, reply);
    } catch (refusal) {
      reply.trace?.fail?.(toStatus(refusal));
      reply.end();
      throw refusal;
    }
  }

  #find(
    { model: name, version, streaming }: ClientRequest,
    request: InferRequest,
    open: boolean,
  ): Generation {
    const { lifecycle } = this.#parts;
    const model = open
      ? lifecycle.find(name, versionOf(version), request)
      : lifecycle.catalog.continuing(name, versionOf(version), undefined, request);
    if (!model) throw shuttingDown();
    if (streaming || !isDecoupled(model.config)) return model;
    throw new StatusError(
      "UNSUPPORTED",
      "this call doesn't support models with decoupled transaction policy. Send the request to model " +
        `${quote(name)} on a gRPC stream, or to its generate_stream route.`,
    );
  }
}

/** The way back to one client. It owns what the request holds at the edge. */
class Reply implements Responder {
  readonly trace: Trace | undefined;
  readonly #client: ClientRequest;
  readonly #model: Generation;
  readonly #receiver: Receiver;
  readonly #delivery: Delivery | undefined;
  readonly #parts: InferenceParts;
  readonly #lease: Disposable;
  #sharedBytes = 0;

  constructor(
    client: ClientRequest,
    model: Generation,
    receiver: Receiver,
    delivery: Delivery | undefined,
    parts: InferenceParts,
    lease: Disposable,
  ) {
    this.#client = client;
    this.#model = model;
    this.#receiver = receiver;
    this.#delivery = delivery;
    this.#parts = parts;
    this.#lease = lease;
    this.trace = parts.tracer.sample(model.name, model.version, client.id, client);
    if (this.trace && client.protocol === "HTTP") this.trace.mark("HTTP_RECV_START", client.arrivedUs);
    this.#mark(client.protocol === "HTTP" ? "RECV_END" : "WAITREAD_END");
  }

  /** Copies inputs out of the client's shared memory, which the client could truncate under a mapping. */
  withSharedInputs(request: InferRequest): InferRequest {
    const { inputs } = this.#client;
    if (!inputs.some(({ parameters }) => parameters)) return request;
    const copies = inputs.map((input) => {
      const slice = input.parameters && this.#parts.memory.locate(input.parameters, input.name);
      if (!slice) return input;
      if (input.data.length > 0)
        throw invalid(`input ${quote(input.name)} has both data and a shared memory region`);
      return { ...input, data: this.#read(slice) };
    });
    return { ...request, inputs: copies };
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    if (response?.error) this.trace?.fail?.(response.error);
    this.#mark("SEND_START");
    this.#receiver.receive(
      this.#model,
      response && this.#delivery ? deliver(this.#delivery, response) : response,
      final,
    );
    this.#mark("SEND_END");
    if (final) this.end();
  }

  end(): void {
    this.trace?.end();
    this.#parts.budget.giveBack(this.#sharedBytes);
    this.#lease[Symbol.dispose]();
  }

  #read(slice: RegionSlice): Buffer {
    this.#parts.budget.take(slice.byteSize);
    this.#sharedBytes += slice.byteSize;
    return slice.read();
  }

  #mark(moment: string): void {
    this.trace?.mark(`${this.#client.protocol}_${moment}`, this.#parts.clock.nowUs());
  }
}

function deliver(delivery: Delivery, response: InferResponse): InferResponse<DeliveredOutput> {
  try {
    return delivery.apply(response);
  } catch (error) {
    discard(response);
    return errorResponse(toStatus(error));
  }
}
