import type { QueueNode } from "../../base/queue.ts";
import { toStatus, unavailable } from "../../base/status.ts";
import type { Call, Trace } from "../../contract/call.ts";
import {
  type CallControl,
  errorResponse,
  type InferResponse,
  type Responder,
} from "../../contract/inference.ts";
import type { Step } from "./graph.ts";
import { type InflightLimit, MAX_WAITING_CALLS, type Waiter } from "./inflight-limit.ts";
import type { Reader } from "./plan.ts";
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

/** One request to the model of a step. It gives its owner a final response exactly once. */
export class StepCall implements Responder, Waiter {
  readonly reader: Reader;
  readonly step: Step;
  readonly tensorSet: TensorSet;
  /** The decoupled call whose response began the frame. */
  readonly producer: StepCall | undefined;
  readonly mark: SequenceMark;
  /** These two belong to the owner. */
  node: QueueNode<StepCall> | undefined;
  answered = false;
  readonly #owner: StepOwner;
  readonly #throttle: Throttle | undefined;
  #waitNode: QueueNode<Waiter> | undefined;
  #counted = false;
  #control: CallControl | undefined;
  #trace: Trace | undefined;
  #stopped = false;
  /** Calls that follow from this one's responses and wait at a gate. */
  #backlog = 0;

  constructor(
    owner: StepOwner,
    reader: Reader,
    tensorSet: TensorSet,
    producer: StepCall | undefined,
    throttle: Throttle | undefined,
  ) {
    this.#owner = owner;
    this.reader = reader;
    this.step = reader.step as Step;
    this.tensorSet = tensorSet;
    this.producer = producer;
    this.mark = tensorSet.markFor(reader) ?? owner.call.request;
    this.#throttle = throttle;
  }

  start(): void {
    const inflight = this.#throttle?.inflight;
    if (!inflight) this.#submit();
    else if (inflight.tryEnter()) this.admitted();
    else if (inflight.isOverrun) {
      const problem =
        `Exceeds maximum queue size: ${MAX_WAITING_CALLS} requests wait for ${this.step.label}. ` +
        "Retry later, give that model more instances, or raise max_inflight_requests.";
      this.respond(errorResponse(unavailable(problem)), true);
    } else {
      this.#waitNode = inflight.wait(this);
      if (this.producer) this.producer.#addBacklog(1);
    }
  }

  admitted(): void {
    this.#counted = true;
    this.#stopWaiting();
    this.#submit();
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    if (response?.error) this.#trace?.fail?.(response.error);
    if (final) {
      this.#control = undefined;
      this.#trace?.end();
      this.tensorSet.leaseFor(this.reader)?.[Symbol.dispose]();
    }
    this.#owner.stepResponded(this, response, final);
    if (final && this.#counted) this.#throttle?.inflight.leave();
  }

  /** The owner has failed or was cancelled, so nobody will read the result. */
  stop(): void {
    this.#stopped = true;
    if (this.#waitNode) {
      this.#throttle?.inflight.withdraw(this.#waitNode);
      this.#stopWaiting();
      this.respond(undefined, true);
      return;
    }
    // Cancelling would end the step's sequence, which an error in another step must not do.
    const spared = this.mark.sequenceId !== undefined && !this.step.decoupled && !this.#owner.call.cancelled;
    if (!spared) this.#control?.cancel();
    this.updatePause();
  }

  updatePause(): void {
    if (!this.step.decoupled) return;
    const throttled = this.#backlog > 0 && this.#throttle?.pausable === true;
    this.#control?.setPaused(!this.#stopped && (throttled || this.#owner.call.paused));
  }

  #submit(): void {
    if (this.#owner.failed) {
      this.respond(undefined, true);
      return;
    }
    const { request, context } = this.#owner.call;
    const { target } = this.step;
    this.#trace = context.trace?.child(target.name, target.version);
    try {
      this.#control = target.submit(
        {
          id: request.id,
          inputs: this.tensorSet.tensorsFor(this.reader),
          outputs: this.reader.outputNames,
          parameters: request.parameters,
          priority: request.priority,
          timeoutUs: request.timeoutUs,
          sequenceId: this.mark.sequenceId,
          flags: this.mark.flags,
        },
        this.#trace ? { caller: context.caller, trace: this.#trace } : context,
        this,
      );
    } catch (refusal) {
      this.respond(errorResponse(toStatus(refusal)), true);
      return;
    }
    // The model may have responded already, before there was a control to stop or pause it with.
    if (this.#stopped) this.stop();
    else this.updatePause();
  }

  #stopWaiting(): void {
    if (!this.#waitNode) return;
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
