import type { Clock } from "../../base/clock.ts";
import { Queue, type QueueNode } from "../../base/queue.ts";
import type { StatusError } from "../../base/status.ts";
import type { Call, CallHolder, SequenceClient } from "../../contract/call.ts";
import type { InferRequest, InferResponse, Responder, SequenceId } from "../../contract/inference.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { Alarm } from "../alarm.ts";
import type { Candidate } from "../batching/batch-former.ts";

export interface SequenceEvents {
  cancelled(entry: SequenceCall): void;
  pausedChanged(entry: SequenceCall): void;
  responded(entry: SequenceCall, response: InferResponse | undefined, final: boolean): void;
  alarmed(sequence: Sequence): void;
}

/** Lives from its first request until its last has run. At most one of its calls runs at a time. */
export class Sequence {
  readonly id: SequenceId;
  /** The id as a control input, if the model has one. */
  readonly idInputs: readonly Tensor[];
  readonly lease: Disposable;
  readonly events: SequenceEvents;
  readonly waiting = new Queue<SequenceCall>();
  /** In the backlog, the earliest timeout of its requests. In a slot, the idle limit. */
  readonly alarm: Alarm;
  /** Its requests are a shadow's copies. */
  isShadow = false;
  running: SequenceCall | undefined;
  state: readonly Tensor[] = [];
  /** Why it was cut short. The running call fails with this if it comes back. */
  failure: StatusError | undefined;
  /** Where its latest request came from. */
  client: SequenceClient | undefined;
  readonly #clock: Clock;
  #wait: { readonly client: SequenceClient; readonly for: "slot" | "request" } | undefined;
  #idleFromUs = 0;

  constructor(
    id: SequenceId,
    idInputs: readonly Tensor[],
    lease: Disposable,
    clock: Clock,
    events: SequenceEvents,
  ) {
    this.id = id;
    this.idInputs = idInputs;
    this.lease = lease;
    this.events = events;
    this.alarm = new Alarm(clock, () => events.alarmed(this));
    this.#clock = clock;
  }

  /** Time in which the server did not read its client does not count. */
  get idleUs(): number {
    return this.#clock.nowUs() - (this.client?.unreadUs ?? 0) - this.#idleFromUs;
  }

  waitFor(what: "slot" | "request" | undefined): void {
    const { client } = this;
    const before = this.#wait;
    if (what === "request") this.#idleFromUs += this.idleUs;
    this.#wait = what && client && { client, for: what };
    before?.client.countSequence(before.for, -1);
    if (what) client?.countSequence(what, 1);
  }
}

/** One call of a sequence. It stands between the model and the call's responder. */
export class SequenceCall implements Candidate, CallHolder, Responder {
  readonly sequence: Sequence;
  readonly call: Call;
  /** As the client sent it, without the control and state tensors that `call.request` gains. */
  request: InferRequest;
  responder: Responder;
  /** Among the waiting calls of its sequence. */
  node: QueueNode<SequenceCall> | undefined;
  /** Among the calls that its instance may batch. Only the first of a sequence gets there. */
  offer: QueueNode<SequenceCall> | undefined;
  sinceUs = 0;
  /** The model wants to see the call again once this execution has returned. */
  rescheduled = false;

  constructor(sequence: Sequence, call: Call, request: InferRequest) {
    this.sequence = sequence;
    this.call = call;
    this.request = request;
    this.responder = call.responder;
  }

  cancelled(): void {
    this.sequence.events.cancelled(this);
  }

  pausedChanged(): void {
    this.sequence.events.pausedChanged(this);
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    this.sequence.events.responded(this, response, final);
  }
}
