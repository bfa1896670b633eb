import type { KeyUse } from "../access/key-use.ts";
import type { Leases } from "../base/lease.ts";
import { Queue, type QueueNode } from "../base/queue.ts";
import type { StatusError } from "../base/status.ts";
import { runSteps, type Steps } from "../base/steps.ts";
import type { Call, CallContext } from "../contract/call.ts";
import { discard, type InferResponse, type Responder, sizeOf } from "../contract/inference.ts";
import type { ModelDescription } from "../model/description.ts";
import type { Generation } from "../model/generation.ts";
import { RequestTiming } from "../tracing/request-timing.ts";
import type { Stall } from "./budget.ts";
import type { Client, ClientMember } from "./client.ts";

/** An upload that has grown by less than this has made no progress, so that a drip cannot pass for one. */
const UPLOAD_STEP_BYTES = 64 * 1024;

/** About what the objects of one waiting request take. */
const REQUEST_OVERHEAD_BYTES = 4096;

/** How a request came in. */
export interface Origin {
  readonly protocol: "HTTP" | "GRPC";
  /** By lower-case name. */
  readonly headers: Readonly<Record<string, string | string[] | undefined>>;
  /** The call's unfinished request must give up its bytes. */
  dropUpload(reason: StatusError): void;
  fail(thrown: unknown): void;
  /** The id and the times of a request that begins now. A caller in this process has no use for them. */
  timingFor?(nowUs: number): RequestTiming;
  /** Its calls have been cancelled, if any still ran. */
  callClosed?(call: ClientCall): void;
}

/** Where the responses of one call to a model go. */
export interface Reply extends Responder {
  /** Long work on a response before it is passed on. The result takes over its lease. It must not throw. */
  readonly convert?: ((response: InferResponse) => Steps<InferResponse>) | undefined;
}

interface WaitingResponse {
  readonly reply: Reply;
  readonly response: InferResponse | undefined;
  readonly final: boolean;
  readonly bytes: number;
}

/**
 * One request of a client, from its first byte to the end of its answer. It owns the request's share of the
 * budget, the responses that wait for their turn, and the calls made to models for it, with their pause and
 * their cancellation. Once it is closed, no response reaches the protocol.
 */
export class ClientCall implements ClientMember {
  readonly client: Client;
  readonly origin: Origin;
  readonly arrivedUs: number;
  readonly timing: RequestTiming;
  /** For its calls. */
  context: CallContext;
  /** Undefined on a server whose keys have no names. */
  key: KeyUse | undefined;
  /** Set when the request reaches it. */
  model: ModelDescription | undefined;
  /** False where a decoupled model's responses leave as they are made. */
  streamsInOrder = true;
  /** It got in before the server began to stop. */
  accepted = false;
  /** Set for a request that is read by its model's description. */
  readBy: Generation | undefined;
  #callsAgain = false;
  /** On `readBy`, until the further calls have leases of their own. */
  #modelLease: Disposable | undefined;
  readonly #node: QueueNode<ClientMember>;
  #orderNode: QueueNode<ClientMember> | undefined;
  /** Most requests make one call. It may be no more than a wait for a load. */
  readonly #calls: Call[] = [];
  #running = 0;
  #acceptance: Disposable | undefined;
  #waiting: Queue<WaitingResponse> | undefined;
  #passing = false;
  #pieces = 0;
  #inputBytes = 0;
  #uploadBytes = 0;
  #uploadMovedUs: number;
  #responded = false;
  #closed = false;

  constructor(client: Client, origin: Origin) {
    this.client = client;
    this.origin = origin;
    this.context = client.context;
    this.arrivedUs = this.#uploadMovedUs = client.budget.clock.nowUs();
    this.timing = origin.timingFor?.(this.arrivedUs) ?? new RequestTiming("", this.arrivedUs);
    this.#node = client.calls.push(this);
    this.#orderNode = client.order.push(this);
  }

  /** The name of the client's API key, if it has one. */
  get keyName(): string | undefined {
    return this.context.keyName;
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** Whether its answer may leave, or must wait for an earlier call's. */
  get hasTurn(): boolean {
    return !this.#orderNode || this.client.order.first === this.#orderNode;
  }

  /** Before any call is made for it. */
  identify(key: KeyUse): void {
    this.key = key;
    this.timing.keyName = key.name;
    this.context = { ...this.context, keyName: key.name, tenant: key };
  }

  /** Charges bytes of the request as they arrive. Throws UNAVAILABLE if there is no room. */
  receive(bytes: number, declaredBytes: number | undefined): void {
    const { budget } = this.client;
    const before = this.#inputBytes;
    const isLast = declaredBytes !== undefined && before + bytes >= declaredBytes;
    budget.takeInput(bytes, this.client, isLast ? before + bytes : declaredBytes);
    this.#pieces += 1;
    this.#inputBytes += bytes;
    this.#uploadBytes = isLast ? 0 : this.#inputBytes;
    if (!isLast && (before === 0 || (before % UPLOAD_STEP_BYTES) + bytes >= UPLOAD_STEP_BYTES)) {
      this.#uploadMovedUs = budget.clock.nowUs();
    }
  }

  /** The request is whole. Returns a call for the bytes after it, if any were received with it. */
  arrived(ownBytes = this.#inputBytes): ClientCall | undefined {
    this.#uploadBytes = 0;
    // gRPC makes a call when its first piece comes, so most need no second look at the clock.
    const cameAtOnce = this.#pieces <= 1 && this.origin.protocol === "GRPC";
    this.timing.uploadedUs = cameAtOnce ? this.arrivedUs : this.client.budget.clock.nowUs();
    if (ownBytes === this.#inputBytes) return undefined;
    const next = new ClientCall(this.client, this.origin);
    next.#inputBytes = next.#uploadBytes = this.#inputBytes - ownBytes;
    this.#inputBytes = ownBytes;
    return next;
  }

  /** Charges more for a whole request, such as a copy of shared memory. Throws as `receive` does. */
  reserve(bytes: number): void {
    this.receive(bytes, 0);
  }

  /** For a request that was read past its stream's limit, because of `Client.mustRead`. Throws as `receive` does. */
  readAhead(): void {
    this.reserve(REQUEST_OVERHEAD_BYTES);
    this.context = { ...this.context, readAhead: true };
  }

  /** What a request is inflated or decoded to takes the place of its bytes. Throws as `receive` does. */
  growTo(bytes: number): void {
    if (bytes > this.#inputBytes) this.reserve(bytes - this.#inputBytes);
  }

  /** Keeps the request's bytes charged while an operation runs, even if the client leaves. */
  hold(): Disposable {
    this.#running += 1;
    return { [Symbol.dispose]: () => this.ended() };
  }

  /** For a request whose bytes have been dropped. */
  releaseInput(): void {
    const bytes = this.#inputBytes;
    this.#inputBytes = this.#uploadBytes = 0;
    if (bytes > 0) this.client.budget.releaseInput(bytes);
  }

  upload(readSinceUs: number): Stall | undefined {
    const bytes = this.#uploadBytes;
    const end = (reason: StatusError): void => this.origin.dropUpload(reason);
    return bytes > 0
      ? { kind: "upload", bytes, sinceUs: Math.max(this.#uploadMovedUs, readSinceUs), end }
      : undefined;
  }

  /** Takes charge of a call that is not yet submitted. `ended` must follow. A shutdown waits meanwhile. */
  begin(call: Call, accepted: Leases): void {
    this.#acceptance ??= accepted.take();
    this.#calls.push(call);
    this.#running += 1;
  }

  /** The call is about to be submitted. */
  reached(call: Call, model: ModelDescription): void {
    this.model = model;
    if (model.decoupled && !this.streamsInOrder) this.leaveOrder();
    call.setPaused(this.#mustPause(call));
    if (call.paused) this.timing.pause(this.client.budget.clock.nowUs());
  }

  /**
   * For a request whose calls under way lead to more, all made in one step. A shutdown lets those in, and waits for
   * its answer. They go to `readBy`, even if that is unloaded or replaced meanwhile, so call this in the same step
   * as that was found.
   */
  expectMoreCalls(): void {
    if (this.#closed) return;
    this.accepted = this.#callsAgain = true;
    this.#modelLease = this.readBy?.borrowers.all.take();
  }

  /** The generation that was kept for this call, if one was. Submit the call in the same step. */
  keptModel(name: string): Generation | undefined {
    if (!this.#modelLease || this.readBy?.name !== name) return undefined;
    this.#modelLease[Symbol.dispose]();
    return this.readBy;
  }

  /** After a wait for a load, the request goes on being accepted. */
  ended(wasWait = false): void {
    this.#running -= 1;
    if (this.#running > 0 || ((wasWait || this.#callsAgain) && !this.#closed)) return;
    this.#calls.length = 0;
    this.#endAcceptance();
    if (this.#closed) this.releaseInput();
  }

  /** Passes a response on when its turn has come. Takes over its lease. */
  respond(reply: Reply, response: InferResponse | undefined, final: boolean): void {
    const { client } = this;
    if (this.#closed) {
      discard(response);
      return;
    }
    client.model = this.model?.name;
    if (!final) this.#streamed(response);
    if (this.hasTurn && !reply.convert && !this.#waiting?.size) {
      reply.respond(response, final);
      return;
    }
    const bytes = sizeOf(response);
    this.#waiting ??= new Queue();
    this.#waiting.push({ reply, response, final, bytes });
    client.waiting(bytes);
    this.becameFirst();
  }

  becameFirst(): void {
    if (this.#waiting?.size && !this.#passing && this.hasTurn) {
      this.#passing = true;
      runSteps(
        this.#passWaiting(this.#waiting),
        () => !this.#closed,
        (fault) => this.origin.fail(fault),
      );
    }
    this.updatePause();
  }

  /** The transport has all of its answer, or that need not wait: later calls go next. */
  leaveOrder(): void {
    const node = this.#orderNode;
    if (!node) return;
    this.#orderNode = undefined;
    this.client.leaveOrder(node);
  }

  updatePause(): void {
    let paused = false;
    for (const call of this.#calls) {
      if (!call.ended) call.setPaused(this.#mustPause(call));
      paused ||= call.paused && !call.ended;
    }
    if (paused) this.timing.pause(this.client.budget.clock.nowUs());
    else if (this.timing.paused) this.timing.resume(this.client.budget.clock.nowUs());
  }

  /** Cancels what still runs. The request's bytes count until that has ended. */
  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#modelLease?.[Symbol.dispose]();
    this.#uploadBytes = 0;
    this.client.calls.remove(this.#node);
    for (let next = this.#waiting?.shift(); next; next = this.#waiting?.shift()) {
      discard(next.response);
      this.client.waiting(-next.bytes);
    }
    if (this.#running === 0) {
      this.#endAcceptance();
      this.releaseInput();
    } else {
      for (const call of this.#calls.toReversed()) call.cancel();
      this.updatePause(); // A model that waits for its reader would never see that it was cancelled.
    }
    this.origin.callClosed?.(this);
    this.leaveOrder();
  }

  #mustPause({ request }: Call): boolean {
    const { client, model } = this;
    if (this.#closed || !model) return false;
    if (client.isBehind) return true;
    // What waits for its turn can leave only after the first call, whose sequence may need another's slot.
    const isFirst = this.#orderNode !== undefined && this.hasTurn;
    if (isFirst && client.hasWaitingAnswers) return false;
    if (client.hasTooManyWaitingAnswers && !this.hasTurn && request.sequenceId === undefined) return true;
    return !this.#responded && client.budget.holdsBack(model.name);
  }

  #streamed(response: InferResponse | undefined): void {
    if (this.client.isBehind) this.client.overran(sizeOf(response));
    if (this.#responded) return;
    this.#responded = true;
    this.updatePause();
  }

  *#passWaiting(waiting: Queue<WaitingResponse>): Steps<void> {
    for (let next = waiting.first?.item; next; next = waiting.first?.item) {
      const { reply, response, final, bytes } = next;
      const converted =
        response && !response.error && reply.convert ? yield* reply.convert(response) : response;
      waiting.shift();
      reply.respond(converted, final);
      this.client.waiting(-bytes);
    }
    this.#passing = false;
  }

  #endAcceptance(): void {
    this.#acceptance?.[Symbol.dispose]();
    this.#acceptance = undefined;
  }
}
