import { randomInt } from "node:crypto";
import type { QueueNode } from "../../base/queue.ts";
import type { StatusError } from "../../base/status.ts";
import type { Call } from "../../contract/call.ts";
import {
  type InferRequest,
  type InferResponse,
  SEQUENCE_END,
  SEQUENCE_START,
  type SequenceId,
} from "../../contract/inference.ts";
import type { InstanceKey, Scheduler, SchedulerHost } from "../../contract/scheduler.ts";
import type { ModelConfig, ModelSequenceBatching } from "../../generated/model_config_pb.ts";
import { cannotReschedule, hasStopped, queueIsFull } from "../errors.ts";
import { ControlInputs } from "./controls.ts";
import { DirectStrategy } from "./direct-strategy.ts";
import { foundNoSlot, lostSlot, needsId, needsOneRow, needsStart, wasCancelled } from "./errors.ts";
import { OldestStrategy } from "./oldest-strategy.ts";
import { Sequence, SequenceCall, type SequenceEvents } from "./sequence.ts";
import { Slots } from "./slots.ts";
import type { ImplicitState } from "./state.ts";
import type { Strategy } from "./strategy.ts";

/** Keeps a sequence that is nearly out of idle time from being looked at without a break. */
const LEAST_IDLE_CHECK_US = 10_000;
/** A client that reads nothing keeps a slot that others want for this long, or for the idle limit if that is longer. */
export const LEAST_STALL_US = 5_000_000;
/** No unload and no shutdown waits for a shadow's sequence. */
const NO_LEASE: Disposable = { [Symbol.dispose]: () => {} };

/**
 * Keeps each sequence on one instance and runs its calls in order. A sequence waits in the backlog for a
 * slot; then its first waiting call is offered to its instance, runs, and makes way for the next.
 */
export class SequenceBatcher implements Scheduler {
  readonly sendsAhead = false;
  readonly #host: SchedulerHost;
  readonly #controls: ControlInputs;
  readonly #state: ImplicitState | undefined;
  readonly #iterative: boolean;
  readonly #maxIdleUs: number;
  readonly #newStrategy: () => Strategy;
  readonly #slots = new Slots();
  /** The sequences that still take requests. */
  readonly #open = new Map<SequenceId, Sequence>();
  readonly #running = new Map<Call, SequenceCall>();
  readonly #events: SequenceEvents = {
    cancelled: (entry) => this.#cancelled(entry),
    pausedChanged: (entry) => this.#pausedChanged(entry),
    responded: (entry, response, final) => this.#responded(entry, response, final),
    alarmed: (sequence) => this.#alarmed(sequence),
  };
  #size = 0;
  /** How many of those do not count against the bound. */
  #readAhead = 0;
  #lastSerial = 0n;

  constructor(
    config: ModelConfig,
    settings: ModelSequenceBatching,
    state: ImplicitState | undefined,
    host: SchedulerHost,
  ) {
    this.#host = host;
    this.#controls = new ControlInputs(config, settings);
    this.#state = state;
    this.#iterative = settings.iterativeSequence;
    this.#maxIdleUs = Number(settings.maxSequenceIdleMicroseconds);
    const choice = settings.strategyChoice;
    this.#newStrategy = () =>
      choice.case === "oldest"
        ? new OldestStrategy(config, choice.value, host)
        : new DirectStrategy(config, choice.value, this.#controls.notReady, host);
  }

  get size(): number {
    return this.#size;
  }

  instanceFor(call: Call): InstanceKey | undefined {
    const strategy =
      call.holder instanceof SequenceCall ? this.#slots.strategyOf(call.holder.sequence) : undefined;
    return (
      strategy && this.#slots.instances.find((instance) => this.#slots.strategyAt(instance) === strategy)
    );
  }

  isOpen(id: SequenceId): boolean {
    return this.#open.get(id)?.isShadow === false;
  }

  isOpenForShadow(id: SequenceId): boolean {
    return this.#open.get(id)?.isShadow === true;
  }

  endShadowSequences(id?: SequenceId): void {
    const open = id === undefined ? [...this.#open.values()] : [this.#open.get(id)];
    for (const sequence of open) {
      if (!sequence?.isShadow) continue;
      const error = wasCancelled(sequence.id);
      for (const call of this.#abort(sequence, error)) call.fail(error);
      this.#host.wake();
    }
  }

  enqueue(call: Call): void {
    if (call.batchSize > 1) throw needsOneRow(this.#host.modelName);
    const request = this.#iterative && !call.request.sequenceId ? this.#named(call) : call.request;
    const sequence = this.#admit(request, call);
    if (request.flags & SEQUENCE_END) this.#close(sequence);
    const entry = new SequenceCall(sequence, call, request);
    call.responder = entry;
    sequence.client = call.context.client;
    this.#hold(entry, sequence.waiting.push(entry));
    this.#advance(sequence);
    this.#fillSlots();
    if (!this.#slots.strategyOf(sequence)) this.#limitBacklogWait(entry);
  }

  hasBatch(instance: InstanceKey): boolean {
    return this.#slots.strategyAt(instance)?.hasBatch() ?? false;
  }

  takeBatch(instance: InstanceKey): readonly Call[] {
    const { entries, calls } = (this.#slots.strategyAt(instance) as Strategy).takeBatch();
    for (const entry of entries) {
      this.#release(entry);
      entry.sequence.running = entry;
      this.#running.set(entry.call, entry);
    }
    return calls;
  }

  reschedule(call: Call): void {
    if (!this.#iterative) throw cannotReschedule(this.#host);
    const entry = this.#running.get(call);
    if (!entry) {
      call.respond(undefined, true); // Padding, or a call that has had its final response.
      return;
    }
    call.holder = undefined;
    entry.rescheduled = true;
    entry.request = { ...entry.request, flags: 0 };
  }

  executed(_instance: InstanceKey, batch: readonly Call[]): void {
    for (const call of batch) {
      const entry = this.#running.get(call);
      if (entry?.rescheduled) this.#runAgain(entry);
      else if (entry && !this.#state) this.#complete(entry); // State comes only with the response.
    }
  }

  putBack(batch: readonly Call[]): void {
    for (const call of batch) {
      const entry = this.#running.get(call);
      if (entry) this.#runAgain(entry);
    }
  }

  addInstance(instance: InstanceKey): void {
    this.#slots.addInstance(instance, this.#newStrategy());
    this.#fillSlots();
  }

  async drainInstance(instance: InstanceKey): Promise<void> {
    const strategy = this.#slots.strategyAt(instance);
    if (strategy) await this.#slots.drain(strategy);
  }

  hasSequencesOn(instance: InstanceKey): boolean {
    return (this.#slots.strategyAt(instance)?.sequences.size ?? 0) > 0;
  }

  removeInstance(instance: InstanceKey, error: StatusError): void {
    const strategy = this.#slots.strategyAt(instance);
    if (!strategy) return;
    this.#slots.removeInstance(instance, strategy);
    const doomed = [...strategy.sequences]
      .reverse()
      .flatMap((sequence) => this.#evict(sequence, strategy, error));
    this.#fillSlots();
    for (const call of doomed) call.fail(error);
  }

  failAll(error: StatusError): void {
    const doomed = this.#slots.sequences.flatMap((sequence) => this.#abort(sequence, error));
    for (const call of doomed) call.fail(error);
  }

  [Symbol.dispose](): void {
    const error = hasStopped(this.#host);
    this.failAll(error);
    for (const instance of this.#slots.instances) this.removeInstance(instance, error);
  }

  /** A request to an iterative model is a whole sequence, and need not say so. */
  #named({ request, context }: Call): InferRequest {
    // A client whose key has another name could guess a serial, and join the sequence. Either fits INT32.
    const next = (): bigint => (context.tenant ? BigInt(randomInt(2 ** 30, 2 ** 31)) : ++this.#lastSerial);
    let sequenceId: SequenceId;
    do sequenceId = this.#controls.idFrom(next());
    while (this.#open.has(sequenceId));
    return { ...request, sequenceId, flags: SEQUENCE_START };
  }

  #admit({ sequenceId: id, flags }: InferRequest, { context }: Call): Sequence {
    const host = this.#host;
    if (!id) throw needsId(host.modelName);
    // A client that names the shadow's version has the first right to an id.
    const isShadow = context.isShadow === true;
    if (isShadow && this.isOpen(id)) throw queueIsFull(host);
    if (!isShadow && this.isOpenForShadow(id)) this.endShadowSequences(id);
    const known = this.#open.get(id);
    if (!known && !(flags & SEQUENCE_START)) throw needsStart(host.modelName, id);
    // A full backlog must not shut out the sequences whose slots it waits for.
    const isFull = this.#size - this.#readAhead >= host.maxQueuedCalls && !context.readAhead;
    if (isFull && known?.waiting.size !== 0) throw queueIsFull(host);
    if (known) return known;
    const idInputs = this.#controls.identify(id);
    const sequence = new Sequence(id, idInputs, isShadow ? NO_LEASE : host.lease(), host.clock, this.#events);
    sequence.isShadow = isShadow;
    this.#open.set(id, sequence);
    this.#slots.join(sequence);
    return sequence;
  }

  #close(sequence: Sequence): void {
    if (this.#open.get(sequence.id) === sequence) this.#open.delete(sequence.id);
  }

  #hold(entry: SequenceCall, node: QueueNode<SequenceCall>): void {
    entry.node = node;
    entry.call.holder = entry;
    this.#size += 1;
    if (entry.call.context.readAhead) this.#readAhead += 1;
  }

  #release(entry: SequenceCall): void {
    if (entry.offer) this.#slots.strategyOf(entry.sequence)?.withdraw(entry);
    entry.sequence.waiting.remove(entry.node as QueueNode<SequenceCall>);
    entry.node = entry.call.holder = undefined;
    this.#size -= 1;
    if (entry.call.context.readAhead) this.#readAhead -= 1;
  }

  #limitBacklogWait({ sequence, call, request }: SequenceCall): void {
    if (request.timeoutUs > 0) sequence.alarm.ringBy(call.queuedUs + request.timeoutUs);
  }

  #fillSlots(): void {
    for (let next = this.#slots.assignNext(); next; next = this.#slots.assignNext()) this.#advance(next);
  }

  /** Follows every change to a sequence: offers its next call, lets it idle, or gives up its slot. */
  #advance(sequence: Sequence): void {
    if (sequence.running) return;
    const entry = sequence.waiting.first?.item;
    if (entry) {
      const strategy = this.#slots.strategyOf(sequence);
      sequence.waitFor(strategy ? undefined : "slot");
      if (!strategy) return;
      sequence.alarm.clear();
      if (entry.call.paused) this.#checkAfter(sequence, this.#maxIdleUs);
      else if (!entry.offer) this.#offer(entry, strategy);
    } else if (this.#open.get(sequence.id) === sequence && !this.#iterative) {
      sequence.waitFor("request");
      sequence.alarm.ringBy(this.#host.clock.nowUs() + this.#maxIdleUs);
    } else {
      this.#close(sequence);
      sequence.waitFor(undefined);
      sequence.alarm.clear();
      this.#slots.leave(sequence);
      sequence.lease[Symbol.dispose]();
      this.#fillSlots();
    }
  }

  #offer(entry: SequenceCall, strategy: Strategy): void {
    const { sequence, request } = entry;
    if (this.#state && request.flags & SEQUENCE_START) sequence.state = this.#state.initial;
    entry.call.request = {
      ...request,
      inputs: request.inputs.concat(this.#controls.signals(request.flags), sequence.idInputs, sequence.state),
      outputs: this.#state?.withOutputs(request.outputs) ?? request.outputs,
    };
    entry.sinceUs = this.#host.clock.nowUs();
    strategy.offer(entry);
  }

  #stopRunning(entry: SequenceCall): void {
    this.#running.delete(entry.call);
    entry.sequence.running = undefined;
    entry.rescheduled = false;
  }

  #complete(entry: SequenceCall): void {
    if (entry.node)
      this.#release(entry); // Its model ended it while it waited to run again.
    else this.#stopRunning(entry);
    this.#advance(entry.sequence);
  }

  #runAgain(entry: SequenceCall): void {
    const { sequence, call } = entry;
    this.#stopRunning(entry);
    this.#hold(entry, sequence.waiting.unshift(entry));
    const error = call.cancelled ? wasCancelled(sequence.id) : sequence.failure;
    if (error) for (const doomed of this.#abort(sequence, error)) doomed.fail(error);
    else this.#advance(sequence);
  }

  /** Closes the sequence and takes out its waiting calls from `first` on, for the caller to fail. */
  #cut(sequence: Sequence, first: SequenceCall | undefined): Call[] {
    const entries: SequenceCall[] = [];
    for (let node = first?.node; node; node = node.next) entries.push(node.item);
    for (const entry of entries) this.#release(entry);
    this.#close(sequence);
    this.#advance(sequence);
    return entries.map((entry) => entry.call);
  }

  #abort(sequence: Sequence, error: StatusError): Call[] {
    sequence.failure = error;
    return this.#cut(sequence, sequence.waiting.first?.item);
  }

  /** A sequence that is about to start has nothing to lose with its instance, so it moves to another. */
  #evict(sequence: Sequence, strategy: Strategy, error: StatusError): Call[] {
    const { running } = sequence;
    const stranded = running?.rescheduled ? [running.call] : [];
    if (running) this.#stopRunning(running);
    const next = sequence.waiting.first?.item;
    if (!next || !(next.request.flags & SEQUENCE_START)) return stranded.concat(this.#abort(sequence, error));
    strategy.withdraw(next);
    this.#slots.rejoin(sequence);
    sequence.waitFor("slot");
    for (const entry of sequence.waiting) this.#limitBacklogWait(entry);
    return stranded;
  }

  /** The calls before the cancelled one still run; those after it would see a gap. */
  #cancelled(entry: SequenceCall): void {
    const error = wasCancelled(entry.sequence.id);
    for (const call of this.#cut(entry.sequence, entry)) call.fail(error);
    this.#host.wake();
  }

  #pausedChanged(entry: SequenceCall): void {
    if (entry.sequence.waiting.first?.item !== entry) return;
    if (entry.offer) this.#slots.strategyOf(entry.sequence)?.withdraw(entry);
    this.#advance(entry.sequence);
    this.#host.wake();
  }

  /** An idle sequence has no calls to fail, and the model is not told. */
  #alarmed(sequence: Sequence): void {
    const hasSlot = this.#slots.strategyOf(sequence) !== undefined;
    const leftUs = this.#maxIdleUs - (sequence.waiting.size === 0 ? sequence.idleUs : 0);
    const hasStalled = (sequence.client?.stalledUs ?? 0) >= Math.max(this.#maxIdleUs, LEAST_STALL_US);
    if (hasSlot && leftUs > 0 && !(hasStalled && this.#slots.isWantedFrom(sequence))) {
      this.#checkAfter(sequence, leftUs);
      return;
    }
    const error = (hasSlot ? lostSlot : foundNoSlot)(this.#host.modelName);
    for (const call of this.#cut(sequence, sequence.waiting.first?.item)) call.fail(error);
    this.#host.wake();
  }

  #checkAfter({ alarm }: Sequence, delayUs: number): void {
    alarm.ringBy(this.#host.clock.nowUs() + Math.max(delayUs, LEAST_IDLE_CHECK_US));
  }

  #responded(entry: SequenceCall, response: InferResponse | undefined, final: boolean): void {
    const { sequence } = entry;
    const running = sequence.running === entry;
    let visible = response;
    if (this.#state && response) {
      if (running) sequence.state = this.#state.updated(sequence.state, response);
      visible = this.#state.stripped(response, entry.request.outputs);
    }
    const makesWay = final && (running || entry.node !== undefined);
    if (makesWay) this.#complete(entry);
    entry.responder.respond(visible, final);
    if (makesWay) this.#host.wake();
  }
}
