import type { Place } from "../../base/queue.ts";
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
import { DirectLane } from "./direct-lane.ts";
import { foundNoSlot, needsId, needsOneRow, needsStart, wasCancelled } from "./errors.ts";
import type { Lane } from "./lane.ts";
import { OldestLane } from "./oldest-lane.ts";
import { Seating } from "./seating.ts";
import { Sequence, type SequenceEvents, Turn } from "./sequence.ts";
import type { ImplicitState } from "./state.ts";

/**
 * Keeps each sequence on one instance and runs its calls in order. A sequence waits in the backlog for a
 * slot; then its first waiting turn is offered to its lane, runs, and makes way for the next.
 */
export class SequenceBatcher implements Scheduler {
  readonly sendsAhead = false;
  readonly #host: SchedulerHost;
  readonly #controls: ControlInputs;
  readonly #state: ImplicitState | undefined;
  readonly #iterative: boolean;
  readonly #maxIdleUs: number;
  readonly #newLane: () => Lane;
  readonly #seating = new Seating();
  /** The sequences that still take requests. */
  readonly #open = new Map<SequenceId, Sequence>();
  readonly #running = new Map<Call, Turn>();
  readonly #events: SequenceEvents = {
    cancelled: (turn) => this.#cancelled(turn),
    responded: (turn, response, final) => this.#responded(turn, response, final),
    alarmed: (sequence) => this.#alarmed(sequence),
  };
  #size = 0;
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
    const strategy = settings.strategyChoice;
    this.#newLane = () =>
      strategy.case === "oldest"
        ? new OldestLane(config, strategy.value, host)
        : new DirectLane(config, strategy.value, this.#controls.notReady, host);
  }

  get size(): number {
    return this.#size;
  }

  instanceFor(call: Call): InstanceKey | undefined {
    const lane = call.holder instanceof Turn ? this.#seating.laneOf(call.holder.sequence) : undefined;
    return lane && this.#seating.instances.find((instance) => this.#seating.laneAt(instance) === lane);
  }

  isOpen(id: SequenceId): boolean {
    return this.#open.has(id);
  }

  enqueue(call: Call): void {
    if (call.batchSize > 1) throw needsOneRow(this.#host.modelName);
    const request = this.#iterative && !call.request.sequenceId ? this.#named(call.request) : call.request;
    const sequence = this.#admit(request);
    if (request.flags & SEQUENCE_END) this.#close(sequence);
    const turn = new Turn(sequence, call, request);
    call.responder = turn;
    this.#hold(turn, sequence.waiting.push(turn));
    this.#advance(sequence);
    this.#fillSlots();
    if (!this.#seating.laneOf(sequence)) this.#limitBacklogWait(turn);
  }

  hasBatch(instance: InstanceKey): boolean {
    return this.#seating.laneAt(instance)?.hasBatch() ?? false;
  }

  takeBatch(instance: InstanceKey): readonly Call[] {
    const { turns, calls } = (this.#seating.laneAt(instance) as Lane).takeBatch();
    for (const turn of turns) {
      this.#release(turn);
      turn.sequence.running = turn;
      this.#running.set(turn.call, turn);
    }
    return calls;
  }

  reschedule(call: Call): void {
    if (!this.#iterative) throw cannotReschedule(this.#host);
    const turn = this.#running.get(call);
    if (!turn) {
      call.respond(undefined, true); // Padding, or a call that has had its final response.
      return;
    }
    call.holder = undefined;
    turn.rescheduled = true;
    turn.request = { ...turn.request, flags: 0 };
  }

  executed(_instance: InstanceKey, batch: readonly Call[]): void {
    for (const call of batch) {
      const turn = this.#running.get(call);
      if (turn?.rescheduled) this.#runAgain(turn);
      else if (turn && !this.#state) this.#complete(turn); // State comes only with the response.
    }
  }

  putBack(batch: readonly Call[]): void {
    for (const call of batch) {
      const turn = this.#running.get(call);
      if (turn) this.#runAgain(turn);
    }
  }

  addInstance(instance: InstanceKey): void {
    this.#seating.addLane(instance, this.#newLane());
    this.#fillSlots();
  }

  async drainInstance(instance: InstanceKey): Promise<void> {
    const lane = this.#seating.laneAt(instance);
    if (lane) await this.#seating.drain(lane);
  }

  removeInstance(instance: InstanceKey, error: StatusError): void {
    const lane = this.#seating.laneAt(instance);
    if (!lane) return;
    this.#seating.removeLane(instance, lane);
    const doomed = [...lane.sequences].reverse().flatMap((sequence) => this.#evict(sequence, lane, error));
    this.#fillSlots();
    for (const call of doomed) call.fail(error);
  }

  failAll(error: StatusError): void {
    const doomed = this.#seating.sequences.flatMap((sequence) => this.#abort(sequence, error));
    for (const call of doomed) call.fail(error);
  }

  [Symbol.dispose](): void {
    const error = hasStopped(this.#host);
    this.failAll(error);
    for (const instance of this.#seating.instances) this.removeInstance(instance, error);
  }

  /** A request to an iterative model is a whole sequence, and need not say so. */
  #named(request: InferRequest): InferRequest {
    let sequenceId: SequenceId;
    do sequenceId = this.#controls.idFrom(++this.#lastSerial);
    while (this.#open.has(sequenceId));
    return { ...request, sequenceId, flags: SEQUENCE_START };
  }

  #admit({ sequenceId: id, flags }: InferRequest): Sequence {
    const host = this.#host;
    if (!id) throw needsId(host.modelName);
    const known = this.#open.get(id);
    if (!known && !(flags & SEQUENCE_START)) throw needsStart(host.modelName, id);
    // A full backlog must not shut out the sequences whose slots it waits for.
    if (this.#size >= host.maxQueuedCalls && known?.waiting.size !== 0) throw queueIsFull(host);
    if (known) return known;
    const sequence = new Sequence(id, this.#controls.identify(id), host.lease(), host.clock, this.#events);
    this.#open.set(id, sequence);
    this.#seating.join(sequence);
    return sequence;
  }

  #close(sequence: Sequence): void {
    if (this.#open.get(sequence.id) === sequence) this.#open.delete(sequence.id);
  }

  #hold(turn: Turn, place: Place<Turn>): void {
    turn.place = place;
    turn.call.holder = turn;
    this.#size += 1;
  }

  #release(turn: Turn): void {
    if (turn.offer) this.#seating.laneOf(turn.sequence)?.withdraw(turn);
    turn.sequence.waiting.remove(turn.place as Place<Turn>);
    turn.place = turn.call.holder = undefined;
    this.#size -= 1;
  }

  #limitBacklogWait({ sequence, call, request }: Turn): void {
    if (request.timeoutUs > 0) sequence.alarm.ringBy(call.queuedUs + request.timeoutUs);
  }

  #fillSlots(): void {
    for (let next = this.#seating.seatNext(); next; next = this.#seating.seatNext()) this.#advance(next);
  }

  /** Follows every change to a sequence: offers its next turn, lets it idle, or gives up its slot. */
  #advance(sequence: Sequence): void {
    if (sequence.running) return;
    const turn = sequence.waiting.first?.item;
    if (turn) {
      const lane = this.#seating.laneOf(sequence);
      if (lane && !turn.offer) this.#offer(turn, lane);
    } else if (this.#open.get(sequence.id) === sequence && !this.#iterative) {
      sequence.alarm.ringBy(this.#host.clock.nowUs() + this.#maxIdleUs);
    } else {
      this.#close(sequence);
      sequence.alarm.clear();
      this.#seating.leave(sequence);
      sequence.lease[Symbol.dispose]();
      this.#fillSlots();
    }
  }

  #offer(turn: Turn, lane: Lane): void {
    const { sequence, request } = turn;
    sequence.alarm.clear();
    if (this.#state && request.flags & SEQUENCE_START) sequence.state = this.#state.initial;
    turn.call.request = {
      ...request,
      inputs: request.inputs.concat(this.#controls.signals(request.flags), sequence.idInputs, sequence.state),
      outputs: this.#state?.withOutputs(request.outputs) ?? request.outputs,
    };
    turn.sinceUs = this.#host.clock.nowUs();
    lane.offer(turn);
  }

  #stopRunning(turn: Turn): void {
    this.#running.delete(turn.call);
    turn.sequence.running = undefined;
    turn.rescheduled = false;
  }

  #complete(turn: Turn): void {
    if (turn.place)
      this.#release(turn); // Its model ended it while it waited to run again.
    else this.#stopRunning(turn);
    this.#advance(turn.sequence);
  }

  #runAgain(turn: Turn): void {
    const { sequence, call } = turn;
    this.#stopRunning(turn);
    this.#hold(turn, sequence.waiting.unshift(turn));
    const error = call.cancelled ? wasCancelled(sequence.id) : sequence.failure;
    if (error) for (const doomed of this.#abort(sequence, error)) doomed.fail(error);
    else this.#advance(sequence);
  }

  /** Closes the sequence and takes out its waiting calls from `first` on, for the caller to fail. */
  #cut(sequence: Sequence, first: Turn | undefined): Call[] {
    const turns: Turn[] = [];
    for (let place = first?.place; place; place = place.next) turns.push(place.item);
    for (const turn of turns) this.#release(turn);
    this.#close(sequence);
    this.#advance(sequence);
    return turns.map((turn) => turn.call);
  }

  #abort(sequence: Sequence, error: StatusError): Call[] {
    sequence.failure = error;
    return this.#cut(sequence, sequence.waiting.first?.item);
  }

  /** A sequence that is about to start has nothing to lose with its instance, so it moves to another. */
  #evict(sequence: Sequence, lane: Lane, error: StatusError): Call[] {
    const { running } = sequence;
    const stranded = running?.rescheduled ? [running.call] : [];
    if (running) this.#stopRunning(running);
    const next = sequence.waiting.first?.item;
    if (!next || !(next.request.flags & SEQUENCE_START)) return stranded.concat(this.#abort(sequence, error));
    lane.withdraw(next);
    this.#seating.rejoin(sequence);
    for (const turn of sequence.waiting) this.#limitBacklogWait(turn);
    return stranded;
  }

  /** The calls before the cancelled one still run; those after it would see a gap. */
  #cancelled(turn: Turn): void {
    const error = wasCancelled(turn.sequence.id);
    for (const call of this.#cut(turn.sequence, turn)) call.fail(error);
    this.#host.wake();
  }

  /** An idle sequence has no calls to fail, and the model is not told. */
  #alarmed(sequence: Sequence): void {
    const doomed = this.#cut(sequence, sequence.waiting.first?.item);
    for (const call of doomed) call.fail(foundNoSlot(this.#host.modelName));
    this.#host.wake();
  }

  #responded(turn: Turn, response: InferResponse | undefined, final: boolean): void {
    const { sequence } = turn;
    const running = sequence.running === turn;
    let visible = response;
    if (this.#state && response) {
      if (running) sequence.state = this.#state.updated(sequence.state, response);
      visible = this.#state.stripped(response, turn.request.outputs);
    }
    const makesWay = final && (running || turn.place !== undefined);
    if (makesWay) this.#complete(turn);
    turn.responder.respond(visible, final);
    if (makesWay) this.#host.wake();
  }
}
