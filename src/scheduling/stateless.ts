import { Queue } from "../base/queue.ts";
import type { StatusError } from "../base/status.ts";
import type { Call } from "../contract/call.ts";
import type { InstanceKey, Scheduler, SchedulerHost } from "../contract/scheduler.ts";
import { cannotReschedule, hasStopped } from "./errors.ts";

/** What schedulers share when any instance may run any call. */
export abstract class StatelessScheduler implements Scheduler {
  abstract readonly sendsAhead: boolean;
  abstract readonly size: number;
  readonly stateless = true;
  protected readonly host: SchedulerHost;
  /** They wait apart, where they neither fill the queue nor stand in anyone's way. Each client has its own bound. */
  readonly #paused = new Queue<Call>();

  constructor(host: SchedulerHost) {
    this.host = host;
  }

  abstract hasBatch(): boolean;
  abstract takeBatch(): readonly Call[];
  /** Throws if there is no room for a new call. */
  protected abstract admit(call: Call): void;
  /** These two queue a call behind or ahead of its equals, whatever the bound. */
  protected abstract pushBack(call: Call): void;
  protected abstract pushFront(call: Call): void;
  protected abstract takeAll(): Call[];

  enqueue(call: Call): void {
    this.admit(call);
    if (call.paused) this.setAside(call);
    else this.pushBack(call);
  }

  putBack(batch: readonly Call[]): void {
    const open = batch.filter((call) => !call.ended && !call.cancelled);
    for (const call of open.toReversed()) if (!this.waitsApart(call)) this.pushFront(call);
    for (const call of open) if (this.waitsApart(call)) this.setAside(call);
    for (const call of batch) if (call.cancelled) call.abandon();
  }

  failAll(error: StatusError): void {
    const calls = this.takeAll();
    for (let call = this.#paused.shift(); call; call = this.#paused.shift()) {
      call.holder = undefined;
      calls.push(call);
    }
    for (const call of calls) call.fail(error);
  }

  reschedule(): void {
    throw cannotReschedule(this.host);
  }

  executed(_instance: InstanceKey, _batch: readonly Call[]): void {}

  addInstance(): void {}

  async drainInstance(): Promise<void> {}

  removeInstance(): void {}

  isOpen(): boolean {
    return false;
  }

  [Symbol.dispose](): void {
    this.failAll(hasStopped(this.host));
  }

  /** Asked of a call that has been in the queue. */
  protected waitsApart(call: Call): boolean {
    return call.paused;
  }

  /** For a paused call that is not in the queue. It joins the back when it is resumed. */
  protected setAside(call: Call): void {
    const node = this.#paused.push(call);
    const fromUs = this.host.clock.nowUs();
    call.holder = {
      cancelled: () => {
        this.#paused.remove(node);
        call.abandon();
      },
      pausedChanged: () => {
        this.#paused.remove(node);
        call.setAsideUs += this.host.clock.nowUs() - fromUs;
        this.pushBack(call);
        this.host.wake();
      },
    };
  }
}
