import { type StatusError, toStatus } from "../../base/status.ts";
import type { Call, ExecutionTimes } from "../../contract/call.ts";
import type { Scheduler } from "../../contract/scheduler.ts";
import type { ModelMeter } from "../../metrics/model-meter.ts";
import type { Callee } from "../call-cycles.ts";
import type { ModelParts } from "../parts.ts";
import type { RunningInstance } from "./running-instance.ts";
import { MAX_BATCHES_SENT, SendAhead, type SendAheadHost } from "./send-ahead.ts";

/** Fewer calls than this can wait for the end of the event loop's turn. */
export const EARLY_BATCH_CALLS = 8;

/** Moves batches from a scheduler to the instances that are free. */
export class Dispatcher implements Callee, SendAheadHost {
  readonly name: string;
  readonly #scheduler: Scheduler;
  readonly #meter: Pick<ModelMeter, "executed">;
  readonly #parts: ModelParts;
  readonly #sendAhead: SendAhead;
  /** The instances that take batches. */
  #serving: readonly RunningInstance[] = [];
  #next = 0;
  #callsFromModels = 0;
  /** An instance has as many open calls as it may, so the end of one can let a batch go. */
  #throttled = false;
  #pumping = false;
  #pumpAgain = false;

  constructor(name: string, scheduler: Scheduler, meter: Pick<ModelMeter, "executed">, parts: ModelParts) {
    this.name = name;
    this.#scheduler = scheduler;
    this.#meter = meter;
    this.#parts = parts;
    this.#sendAhead = new SendAhead(this, parts.clock);
  }

  get serving(): readonly RunningInstance[] {
    return this.#serving;
  }

  get servesCaller(): boolean {
    return this.#callsFromModels > 0;
  }

  /** Calls that no instance has started, those sent ahead included. */
  pending(): number {
    // A call that was recalled is still listed where it was, and may be somewhere else too.
    const given = new Set(
      this.#serving.flatMap((running) => running.executions.flatMap(({ batch }) => batch)),
    );
    for (const running of this.#serving)
      for (const call of running.executions[0]?.batch ?? []) given.delete(call);
    return this.#scheduler.size + [...given].filter((call) => call.times && !call.ended).length;
  }

  instances(call: Call): readonly object[] {
    const bound = this.#scheduler.instanceFor?.(call);
    return this.#serving.filter((running) => !bound || running === bound).map((running) => running.worker);
  }

  runnerOf(call: Call): object | undefined {
    return this.#serving.find((running) => running.executions[0]?.batch.includes(call))?.worker;
  }

  add(running: RunningInstance): void {
    this.#serving = [...this.#serving, running];
    this.#scheduler.addInstance(running);
    this.#sendAhead.watch();
    this.pump();
  }

  /** It gets no more batches. What it has been given goes on. */
  stopFeeding(running: RunningInstance): void {
    this.#serving = this.#serving.filter((each) => each !== running);
    this.#sendAhead.watch();
  }

  /** The instance has ended, or has no work left. */
  remove(running: RunningInstance, cause: StatusError, unstarted: readonly (readonly Call[])[]): void {
    this.stopFeeding(running);
    for (const batch of unstarted.toReversed()) this.#scheduler.putBack(batch);
    this.#scheduler.removeInstance(running, cause);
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
    if (call.context.caller && this.#parts.cycles.forget(call)) this.#callsFromModels -= 1;
    if (!this.#throttled) return;
    this.#throttled = false;
    // Not now: the scheduler may be in the middle of ending this call.
    queueMicrotask(() => this.pump());
  }

  executed(running: RunningInstance, batch: readonly Call[], times: ExecutionTimes | undefined): void {
    if (times) this.#measure(batch, times);
    else this.#putBackUnheld(batch);
    this.#scheduler.executed(running, batch);
    running.limiterEntry?.release();
    this.pump();
  }

  recalled(batches: readonly (readonly Call[])[]): void {
    for (const batch of batches.toReversed()) this.#scheduler.putBack(batch);
    this.pump();
  }

  reschedule(call: Call): void {
    try {
      this.#scheduler.reschedule(call);
    } catch (refusal) {
      call.fail(toStatus(refusal));
    }
  }

  hasWork(running: RunningInstance): boolean {
    return this.#serving.includes(running) && this.#hasRoom(running) && this.#scheduler.hasBatch(running);
  }

  hasQueuedCalls(running: RunningInstance): boolean {
    return this.#scheduler.size > 0 && this.#serving.includes(running);
  }

  /** Only right after `hasWork` said so. */
  feed(running: RunningInstance): void {
    running.execute(this.#scheduler.takeBatch(running));
  }

  /** Starts every batch that can start. Doing so runs other people's code, which may come back here. */
  pump(): void {
    this.#pumpAgain = true;
    if (this.#pumping) return;
    this.#pumping = true;
    try {
      while (this.#pumpAgain) {
        this.#pumpAgain = false;
        if (this.#offerInTurn()) continue;
        if (this.#scheduler.sendsAhead) this.#offerAhead();
        else this.#offerEarly();
      }
    } finally {
      this.#pumping = false;
    }
  }

  /**
   * True if an idle instance took a batch. In turn, because one that works in the background looks idle
   * however much it has.
   */
  #offerInTurn(): boolean {
    const serving = this.#serving;
    const first = this.#next;
    let fed = false;
    for (let step = 0; step < serving.length; step++) {
      const index = (first + step) % serving.length;
      const running = serving[index] as RunningInstance;
      if (!this.#hasRoom(running) || !this.#scheduler.hasBatch(running)) continue;
      this.#next = index + 1;
      if (running.limiterEntry) {
        running.limiterEntry.request();
      } else {
        this.feed(running);
        this.#pumpAgain = fed = true;
      }
    }
    return fed;
  }

  /** To the instance with the least to do, and only where nothing could overtake the batch. */
  #offerAhead(): void {
    if (this.#scheduler.size === 0 || this.servesCaller) return;
    let best: RunningInstance | undefined;
    for (const running of this.#serving) {
      if (running.limiterEntry || (best && best.executions.length <= running.executions.length)) continue;
      if (this.#sendAhead.allows(running) && this.#takesMoreCalls(running)) best = running;
    }
    if (!best || !this.#scheduler.hasBatch(best)) return;
    this.feed(best);
    this.#sendAhead.watch();
    this.#pumpAgain = true;
  }

  /**
   * The server hears of an execution's end only after it has read every socket that is ready. A worker that
   * waited for that would take turns with the server, and each would be idle while the other worked.
   */
  #offerEarly(): void {
    if (!this.#scheduler.stateless || this.#scheduler.size < EARLY_BATCH_CALLS) return;
    for (const running of this.#serving) {
      if (
        running.limiterEntry ||
        running.executions.length === 0 ||
        running.executions.length >= MAX_BATCHES_SENT
      )
        continue;
      const { worker } = running;
      if (!worker.hasFinished?.() || worker.hasEnoughAhead || !this.#takesMoreCalls(running)) continue;
      if (this.#scheduler.hasBatch(running)) this.feed(running);
    }
  }

  #hasRoom(running: RunningInstance): boolean {
    return running.executions.length === 0 && this.#takesMoreCalls(running);
  }

  #takesMoreCalls(running: RunningInstance): boolean {
    const { steps } = running.worker;
    if (steps && (!steps.hasRoom || running.executions.length > 0)) return false;
    if (running.worker.openCalls < this.#parts.maxQueuedCalls) return true;
    this.#throttled = true;
    return false;
  }

  #putBackUnheld(skipped: readonly Call[]): void {
    const unheld = skipped.filter((call) => !call.ended && !call.holder);
    if (unheld.length > 0) this.#scheduler.putBack(unheld);
  }

  #measure(batch: readonly Call[], times: ExecutionTimes): void {
    let rows = 0;
    for (const call of batch) rows += call.batchSize;
    this.#meter.executed(rows, times);
    this.#sendAhead.measure(times);
  }
}
