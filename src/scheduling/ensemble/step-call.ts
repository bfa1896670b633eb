import type { QueueNode } from "../../base/queue.ts";
import { toStatus, unavailable } from "../../base/status.ts";
import { Call, type CallHolder, type Trace } from "../../contract/call.ts";
import type { InferResponse, Responder } from "../../contract/inference.ts";
import type { ResponseOrder } from "../response-order.ts";
import type { Step } from "./graph.ts";
import { type InflightLimit, MAX_WAITING_CALLS, type Waiter } from "./inflight-limit.ts";
import type { Consumer } from "./plan.ts";
import type { SequenceMark } from "./sequence-mark.ts";
import type { TensorSet } from "./tensor-set.ts";

/** The request to the ensemble that a step call works for. */
export interface StepOwner {
  readonly call: Call;
  /** No further step may start. */
  readonly failed: boolean;
  stepResponded(step: StepCall, response: InferResponse | undefined, final: boolean): void;
}

/** How `max_inflight_requests` applies to one step. */
export interface Throttle {
  readonly inflight: InflightLimit;
  /** False if its model also serves another step, which a pause could then keep from ever catching up. */
  readonly pausable: boolean;
}

/** One call to the model of a step. It holds the call while that waits for `max_inflight_requests`. */
export class StepCall implements Responder, Waiter, CallHolder {
  readonly call: Call;
  readonly consumer: Consumer;
  readonly step: Step;
  readonly tensorSet: TensorSet;
  /** The decoupled call whose response began the tensor set. */
  readonly producer: StepCall | undefined;
  readonly mark: SequenceMark;
  /** These two belong to the owner. */
  node: QueueNode<StepCall> | undefined;
  answered = false;
  readonly #owner: StepOwner;
  readonly #throttle: Throttle | undefined;
  #waitNode: QueueNode<Waiter> | undefined;
  #order: ResponseOrder | undefined;
  /** Under `max_inflight_requests`. A stream that waits for its client has `lent` its place. */
  #place: "none" | "held" | "lent" = "none";
  #trace: Trace | undefined;
  /** Calls that follow from this one's responses and wait for `max_inflight_requests`. */
  #backlog = 0;

  constructor(
    owner: StepOwner,
    consumer: Consumer,
    tensorSet: TensorSet,
    producer: StepCall | undefined,
    throttle: Throttle | undefined,
  ) {
    const { request, context } = owner.call;
    this.#owner = owner;
    this.consumer = consumer;
    this.step = consumer.step as Step;
    this.tensorSet = tensorSet;
    this.producer = producer;
    this.mark = tensorSet.markFor(consumer) ?? request;
    this.#throttle = throttle;
    const stepRequest = {
      id: request.id,
      inputs: tensorSet.tensorsFor(consumer),
      outputs: consumer.outputNames,
      parameters: request.parameters,
      priority: request.priority,
      timeoutUs: request.timeoutUs,
      sequenceId: this.mark.sequenceId,
      flags: this.mark.flags,
    };
    this.call = new Call(stepRequest, this, context);
    this.call.tally = this.step.tally;
  }

  keepOrder(order: ResponseOrder): void {
    this.#order = order;
    this.call.responder = order.join(this, this.call);
  }

  start(): void {
    this.updatePause();
    if (!this.#throttle) {
      this.#submit();
      return;
    }
    this.call.holder = this;
    this.pausedChanged();
  }

  cancelled(): void {
    this.#stopWaiting();
    this.call.abandon();
  }

  /** A paused call leaves the line, since in flight it would hold a place that others need. */
  pausedChanged(): void {
    const { inflight } = this.#throttle as Throttle;
    if (this.call.paused) this.#stopWaiting();
    else if (inflight.tryEnter()) this.admitted();
    else if (inflight.isOverrun) {
      const problem =
        `Exceeds maximum queue size: ${MAX_WAITING_CALLS} requests wait for ${this.step.label}. ` +
        "Retry later, give that model more instances, or raise max_inflight_requests.";
      this.call.fail(unavailable(problem));
    } else {
      this.#waitNode = inflight.wait(this);
      if (this.producer) this.producer.#addBacklog(1);
    }
  }

  admitted(): void {
    this.#place = "held";
    this.call.holder = undefined;
    this.#stopWaiting();
    this.#submit();
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    if (response?.error) this.#trace?.fail?.(response.error);
    if (final) {
      this.#trace?.end();
      this.tensorSet.leaseFor(this.consumer)?.[Symbol.dispose]();
    }
    this.#owner.stepResponded(this, response, final);
    if (final) this.#setPlace("none");
  }

  /** The owner has failed or was cancelled, so nobody will read the result. */
  stop(): void {
    // Cancelling would end the step's sequence, which an error in another step must not do.
    const spared = this.mark.sequenceId !== undefined && !this.step.decoupled && !this.#owner.call.cancelled;
    if (!spared || this.call.holder === this) this.call.cancel();
    this.updatePause();
  }

  updatePause(): void {
    if (this.#place === "held" && !this.step.decoupled) return;
    const { failed, call: asked } = this.#owner;
    const throttled = this.#backlog > 0 && this.#throttle?.pausable === true;
    if (this.#place !== "none") this.#setPlace(asked.paused ? "lent" : "held");
    this.call.setPaused(!failed && (throttled || asked.paused || this.#order?.mustPause(this.call) === true));
  }

  #setPlace(place: "none" | "held" | "lent"): void {
    const before = this.#place;
    this.#place = place;
    if (before === "held" && place !== "held") this.#throttle?.inflight.leave();
    else if (before === "lent" && place === "held") this.#throttle?.inflight.reenter();
  }

  #submit(): void {
    const { call } = this;
    const { target } = this.step;
    if (this.#owner.failed) {
      call.respond(undefined, true);
      return;
    }
    const { name, version } = target.choose?.(call) ?? target;
    call.timer = this.#owner.call.timer?.step(name, version);
    this.#trace = call.context.trace?.child(name, version);
    if (this.#trace) call.context = { ...call.context, trace: this.#trace };
    try {
      target.submit(call);
    } catch (refusal) {
      call.timer?.refused();
      call.fail(toStatus(refusal));
    }
  }

  #stopWaiting(): void {
    if (!this.#waitNode) return;
    this.#throttle?.inflight.withdraw(this.#waitNode);
    this.#waitNode = undefined;
    if (this.producer) this.producer.#addBacklog(-1);
  }

  /** Reaches the earlier producers too, because this one may have ended. */
  #addBacklog(change: number): void {
    this.#backlog += change;
    this.updatePause();
    if (this.producer) this.producer.#addBacklog(change);
  }
}
