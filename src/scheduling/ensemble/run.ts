import { Queue } from "../../base/queue.ts";
import { cancellation, invalid, StatusError, toStatus } from "../../base/status.ts";
import type { Call, CallHolder } from "../../contract/call.ts";
import { discard, type InferResponse } from "../../contract/inference.ts";
import { ResponseOrder } from "../response-order.ts";
import type { Step } from "./graph.ts";
import type { Consumer, Plan } from "./plan.ts";
import { markAfter, parametersOf, type SequenceMark } from "./sequence-mark.ts";
import { StepCall, type StepOwner, type Throttle } from "./step-call.ts";
import { TensorSet } from "./tensor-set.ts";

/** What the runs of one ensemble share. */
export interface RunHost {
  readonly name: string;
  readonly decoupled: boolean;
  /** Empty without `max_inflight_requests`. */
  readonly throttles: ReadonlyMap<Step, Throttle>;
  /** Comes just before the call's final response. */
  ended(call: Call): void;
}

/**
 * One request on its way through an ensemble. After a failure the remaining steps end without running, in
 * the usual order, so leases go back by the same path as on success.
 */
export class Run implements CallHolder, StepOwner {
  readonly call: Call;
  readonly #host: RunHost;
  readonly #plan: Plan;
  readonly #steps = new Queue<StepCall>();
  /** For each step that follows a stream. A cache or a second instance would let a later response overtake. */
  readonly #orders: ResponseOrder[] = [];
  /** Kept until the work in hand is done, in case it turns out to be the final one. */
  #response: InferResponse | undefined;
  #error: StatusError | undefined;
  /** Steps may respond from inside `submit` or `cancel`. Only the outermost entry may end the call. */
  #depth = 0;

  constructor(host: RunHost, plan: Plan, call: Call) {
    this.#host = host;
    this.#plan = plan;
    this.call = call;
  }

  get failed(): boolean {
    return this.#error !== undefined;
  }

  start(): void {
    this.call.holder = this;
    this.#depth += 1;
    if (this.call.cancelled) this.cancelled();
    const tensorSet = new TensorSet(this.#plan);
    tensorSet.put(this.call.request.inputs, this.#plan.inputSlots);
    for (const consumer of this.#plan.starters) this.#fire(consumer, tensorSet, undefined);
    this.#leave();
  }

  cancelled(): void {
    this.#depth += 1;
    this.#stop(cancellation());
    this.#leave();
  }

  pausedChanged(): void {
    for (const step of [...this.#steps]) step.updatePause();
  }

  stepResponded(step: StepCall, response: InferResponse | undefined, final: boolean): void {
    this.#depth += 1;
    if (final && step.node) this.#steps.remove(step.node);
    try {
      this.#use(step, response);
    } catch (fault) {
      this.#stop(toStatus(fault));
    }
    this.#leave();
  }

  #use(step: StepCall, response: InferResponse | undefined): void {
    if (response?.error) this.#fail(response.error);
    if (step.step.decoupled) {
      if (response && response.outputs.length > 0 && !this.failed) {
        this.#pass(step, response, new TensorSet(this.#plan), step);
      } else discard(response);
    } else if (step.answered) {
      discard(response);
    } else {
      step.answered = true;
      if (!response && !this.failed) this.#fail(invalid(`${step.step.label} ended without a response`));
      this.#pass(step, response, step.tensorSet, step.producer);
    }
  }

  #pass(
    from: StepCall,
    response: InferResponse | undefined,
    tensorSet: TensorSet,
    producer: StepCall | undefined,
  ): void {
    let mark: SequenceMark = from.mark;
    if (response) {
      tensorSet.store(from.consumer, response);
      try {
        mark = markAfter(mark, response.parameters);
        const { tenant } = this.call.context;
        if (tenant && mark.sequenceId && mark.sequenceId !== from.mark.sequenceId)
          mark = { ...mark, sequenceId: tenant.sequenceId(mark.sequenceId) };
      } catch (error) {
        this.#fail(toStatus(error));
      }
    }
    const changedMark = mark === this.call.request ? undefined : mark;
    for (const consumer of from.consumer.consumers) {
      if (tensorSet.arrive(consumer, changedMark)) this.#fire(consumer, tensorSet, producer);
    }
  }

  #fire(consumer: Consumer, tensorSet: TensorSet, producer: StepCall | undefined): void {
    if (consumer.step) {
      const throttle = this.failed ? undefined : this.#host.throttles.get(consumer.step);
      const step = new StepCall(this, consumer, tensorSet, producer, throttle);
      step.node = this.#steps.push(step);
      if (producer) {
        this.#orders[consumer.index] ??= new ResponseOrder(() => this.pausedChanged());
        step.keepOrder(this.#orders[consumer.index] as ResponseOrder);
      }
      step.start();
    } else if (this.failed) {
      tensorSet.leaseFor(consumer)?.[Symbol.dispose]();
    } else {
      const earlier = this.#response;
      this.#response = {
        outputs: tensorSet.tensorsFor(consumer),
        parameters: parametersOf(tensorSet.markFor(consumer) ?? this.call.request),
        error: undefined,
        lease: tensorSet.leaseFor(consumer),
      };
      if (earlier) this.call.respond(earlier, false);
    }
  }

  #fail(cause: StatusError): void {
    if (this.failed) return;
    this.#stop(new StatusError(cause.code, `in ensemble '${this.#host.name}', ${cause.message}`, { cause }));
  }

  #stop(error: StatusError): void {
    this.#error ??= error;
    for (const step of [...this.#steps]) step.stop();
  }

  #leave(): void {
    if (this.#depth === 1 && this.#host.decoupled) {
      while (this.#response && (this.#steps.size > 0 || this.failed)) this.call.respond(this.#take(), false);
    }
    this.#depth -= 1;
    if (this.#depth > 0 || this.#steps.size > 0) return;
    const response = this.#take();
    this.#host.ended(this.call);
    if (this.#error) {
      discard(response);
      this.call.fail(this.#error);
    } else {
      this.call.respond(response, true);
    }
  }

  #take(): InferResponse | undefined {
    const response = this.#response;
    this.#response = undefined;
    return response;
  }
}
