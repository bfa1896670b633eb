import type { StatusError } from "../base/status.ts";
import type { Call } from "../contract/call.ts";
import type { Scheduler, SchedulerHost } from "../contract/scheduler.ts";
import { cannotReschedule, hasStopped } from "./errors.ts";

/** What schedulers share when any instance may run any call. */
export abstract class StatelessScheduler implements Scheduler {
  abstract readonly sendsAhead: boolean;
  abstract readonly size: number;
  readonly stateless = true;
  protected readonly host: SchedulerHost;

  constructor(host: SchedulerHost) {
    this.host = host;
  }

  abstract enqueue(call: Call): void;
  abstract hasBatch(): boolean;
  abstract takeBatch(): readonly Call[];
  /** Queues a call ahead of its equals, whatever the bound. */
  protected abstract pushFront(call: Call): void;
  protected abstract takeAll(): Call[];

  putBack(batch: readonly Call[]): void {
    for (const call of batch.toReversed()) if (!call.ended && !call.cancelled) this.pushFront(call);
    for (const call of batch) if (call.cancelled) call.abandon();
  }

  failAll(error: StatusError): void {
    for (const call of this.takeAll()) call.fail(error);
  }

  reschedule(): void {
    throw cannotReschedule(this.host);
  }

  executed(): void {}

  addInstance(): void {}

  async drainInstance(): Promise<void> {}

  removeInstance(): void {}

  isOpen(): boolean {
    return false;
  }

  [Symbol.dispose](): void {
    this.failAll(hasStopped(this.host));
  }
}
