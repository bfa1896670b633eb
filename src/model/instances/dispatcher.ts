import { type StatusError, toStatus } from "../../base/status.ts";
import type { Call, ExecutionTimes } from "../../contract/call.ts";
import type { Scheduler } from "../../contract/scheduler.ts";
import type { ModelMeter } from "../../metrics/model-meter.ts";
import type { Callee } from "../call-cycles.ts";
import type { ModelParts } from "../parts.ts";
import type { Life } from "./life.ts";

/** For executions this short, the trip to the worker and back costs as much as the work. */
const SHORT_EXECUTION_US = 1000;
const MAX_BATCHES_SENT = 32;
/** Of the latest execution, in the running mean. */
const LATEST_WEIGHT = 1 / 8;

/** Moves batches from a scheduler to the instances that are free. */
export class Dispatcher implements Callee {
  readonly name: string;
  readonly #scheduler: Scheduler;
  readonly #meter: ModelMeter;
  readonly #parts: ModelParts;
  /** The instances that take batches. */
  #lives: readonly Life[] = [];
  #next = 0;
  #meanExecutionUs = Number.POSITIVE_INFINITY;
  #callsFromModels = 0;
  /** An instance has as many open calls as it may, so the end of one can let a batch go. */
  #throttled = false;
  #pumping = false;
  #pumpAgain = false;

  constructor(name: string, scheduler: Scheduler, meter: ModelMeter, parts: ModelParts) {
    this.name = name;
    this.#scheduler = scheduler;
    this.#meter = meter;
    this.#parts = parts;
  }

  get lives(): readonly Life[] {
    return this.#lives;
  }

  get servesCaller(): boolean {
    return this.#callsFromModels > 0;
  }

  /** Calls that no instance has started, those sent ahead included. */
  pending(): number {
    const sentAhead = this.#lives.flatMap((life) => [...life.batches].slice(1).flat());
    return this.#scheduler.size + sentAhead.filter((call) => !call.ended).length;
  }

  instances(call: Call): readonly object[] {
    const bound = this.#scheduler.instanceFor?.(call);
    return this.#lives.filter((life) => !bound || life === bound).map((life) => life.instance);
  }

  runnerOf(call: Call): object | undefined {
    return this.#lives.find((life) => life.batches.first?.item.includes(call))?.instance;
  }

  add(life: Life): void {
    this.#lives = [...this.#lives, life];
    this.#scheduler.addInstance(life);
    this.pump();
  }

  /** It gets no more batches. What it has been given goes on. */
  withhold(life: Life): void {
    this.#lives = this.#lives.filter((each) => each !== life);
  }

  /** The instance has ended, or has no work left. */
  remove(life: Life, cause: StatusError, unstarted: readonly (readonly Call[])[]): void {
    this.withhold(life);
    for (const batch of unstarted.toReversed()) this.#scheduler.putBack(batch);
    this.#scheduler.removeInstance(life, cause);
    this.pump();
  }

  enqueue(call: Call): void {
    const fromModel = call.context.caller !== undefined;
    if (fromModel) {
      this.#callsFromModels += 1;
      this.#parts.cycles.watch(call, this);
    }
    try {
      this.#scheduler.enqueue(call);
    } catch (refusal) {
      this.ended(call);
      throw refusal;
    }
    this.pump();
  }

  ended(call: Call): void {
    if (call.context.caller) {
      this.#callsFromModels -= 1;
      this.#parts.cycles.forget(call);
    }
    if (!this.#throttled) return;
    this.#throttled = false;
    // Not now: the scheduler may be in the middle of ending this call.
    queueMicrotask(() => this.pump());
  }

  executed(life: Life, batch: readonly Call[], times: ExecutionTimes | undefined): void {
    if (times) this.#measure(batch, times);
    this.#scheduler.executed(life, batch);
    life.seat?.release();
    this.pump();
  }

  reschedule(call: Call): void {
    try {
      this.#scheduler.reschedule(call);
    } catch (refusal) {
      call.fail(toStatus(refusal));
    }
  }

  hasWork(life: Life): boolean {
    return this.#lives.includes(life) && this.#hasRoom(life) && this.#scheduler.hasBatch(life);
  }

  /** Only right after `hasWork` said so. */
  feed(life: Life): void {
    life.execute(this.#scheduler.takeBatch(life));
  }

  /** Starts every batch that can start. Doing so runs other people's code, which may come back here. */
  pump(): void {
    this.#pumpAgain = true;
    if (this.#pumping) return;
    this.#pumping = true;
    try {
      while (this.#pumpAgain) {
        this.#pumpAgain = false;
        this.#offerInTurn();
      }
    } finally {
      this.#pumping = false;
    }
  }

  /** In turn, because an instance that works in the background looks free however much it has. */
  #offerInTurn(): void {
    const lives = this.#lives;
    const first = this.#next;
    for (let step = 0; step < lives.length; step++) {
      const index = (first + step) % lives.length;
      const life = lives[index] as Life;
      if (!this.#hasRoom(life) || !this.#scheduler.hasBatch(life)) continue;
      this.#next = index + 1;
      if (life.seat) {
        life.seat.request();
      } else {
        this.feed(life);
        this.#pumpAgain = true;
      }
    }
  }

  #hasRoom(life: Life): boolean {
    const sent = life.batches.size;
    if (sent > 0 && !(sent < MAX_BATCHES_SENT && this.#maySendAhead(life))) return false;
    if (life.instance.openCalls < this.#parts.maxQueuedCalls) return true;
    this.#throttled = true;
    return false;
  }

  /** Only where nothing could overtake the batch, and no sibling could have taken it sooner. */
  #maySendAhead(life: Life): boolean {
    return (
      this.#meanExecutionUs < SHORT_EXECUTION_US &&
      this.#scheduler.sendsAhead &&
      this.#lives.length === 1 &&
      !life.seat &&
      !this.servesCaller
    );
  }

  #measure(batch: readonly Call[], times: ExecutionTimes): void {
    let rows = 0;
    for (const call of batch) rows += call.batchSize;
    this.#meter.executed(rows, times);
    const tookUs = times.inputUs + times.inferUs + times.outputUs;
    const meanUs = Number.isFinite(this.#meanExecutionUs) ? this.#meanExecutionUs : tookUs;
    this.#meanExecutionUs = meanUs + (tookUs - meanUs) * LATEST_WEIGHT;
  }
}
