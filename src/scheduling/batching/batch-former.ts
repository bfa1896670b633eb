import type { Call } from "../../contract/call.ts";
import type { SchedulerHost } from "../../contract/scheduler.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { CloseReason } from "../../metrics/batch-meter.ts";
import { Alarm } from "../alarm.ts";
import { type BatchRule, batchRuleOf } from "./batch-rule.ts";

export interface Candidate {
  readonly call: Call;
  /** When it began to wait for company. */
  readonly sinceUs: number;
}

export interface BatchSettings {
  readonly preferredBatchSize: readonly number[];
  readonly maxQueueDelayMicroseconds: bigint;
}

/**
 * Drafts the next batch from the front of a queue, and says when it is due. The draft grows with the
 * queue, so a call is looked at once however long the batch waits, and never beyond the batch's end.
 */
export class BatchFormer<T extends Candidate> {
  protected readonly maxRows: number;
  readonly #queue: Iterable<T>;
  readonly #mayShare: BatchRule;
  readonly #preferredRows: ReadonlySet<number>;
  readonly #enoughRows: number;
  readonly #maxDelayUs: number;
  readonly #alarm: Alarm;

  #draft: T[] = [];
  #stale = true;
  #rows = 0;
  #oldestUs = Number.POSITIVE_INFINITY;
  /** Why the next call in the queue cannot join. */
  #closed: CloseReason | undefined;
  /** How many calls of the draft come nearest to a preferred size; 0 while it pays to wait. */
  #preferredCount = 0;
  #dueCount = 0;

  constructor(config: ModelConfig, settings: BatchSettings, host: SchedulerHost, queue: Iterable<T>) {
    this.#queue = queue;
    this.#mayShare = batchRuleOf(config);
    this.maxRows = Math.max(config.maxBatchSize, 1);
    const preferred = settings.preferredBatchSize.length > 0 ? settings.preferredBatchSize : [this.maxRows];
    this.#preferredRows = new Set(preferred);
    this.#enoughRows = Math.min(Math.max(...preferred), this.maxRows);
    this.#maxDelayUs = Number(settings.maxQueueDelayMicroseconds);
    this.#alarm = new Alarm(host.clock, () => host.wake());
  }

  /** The queue has a new last item. */
  appended(item: T): void {
    if (!this.#stale && !this.#closed) this.#offer(item);
  }

  /** The queue has changed in any other way. */
  reset(): void {
    if (this.#stale) return;
    this.#stale = true;
    this.#draft = [];
    this.#rows = this.#preferredCount = 0;
    this.#oldestUs = Number.POSITIVE_INFINITY;
    this.#closed = undefined;
    this.#alarm.clear();
  }

  isDue(skipsDelay: boolean = false): boolean {
    if (this.#stale) this.#redraft();
    if (this.#draft.length === 0) return false;
    const complete = this.#preferredCount > 0 || this.#closed !== undefined || this.#rows >= this.#enoughRows;
    const preferredCount = this.#preferredCount || this.#draft.length;
    if (this.#maxDelayUs === 0 || skipsDelay || (complete && preferredCount === this.#draft.length)) {
      this.#dueCount = preferredCount;
      return true;
    }
    // Once the delay is over, nobody is left behind for the sake of a preferred size.
    const overdue = this.#alarm.reached(this.#oldestUs + this.#maxDelayUs);
    this.#dueCount = overdue ? this.#draft.length : preferredCount;
    return overdue || complete;
  }

  /** Why the batch that `isDue` found takes no more calls. */
  get reason(): CloseReason {
    if (this.#dueCount < this.#draft.length) return "preferred_size";
    if (this.#rows >= this.maxRows) return "full";
    if (this.#preferredRows.has(this.#rows)) return "preferred_size";
    if (this.#closed) return this.#closed;
    if (this.#rows >= this.#enoughRows) return "preferred_size";
    return this.#maxDelayUs > 0 ? "delay" : "queue_empty";
  }

  /** The batch that `isDue` found. The caller removes it from the queue. */
  take(): T[] {
    const batch = this.#draft;
    batch.length = this.#dueCount;
    this.reset();
    return batch;
  }

  /** The calls to try, in order. */
  protected candidates(): Iterable<T> {
    return this.#queue;
  }

  /** What keeps a call out of the batch that `first` began, other than the lack of room. */
  protected obstacle(first: T, next: T): CloseReason | undefined {
    return this.#mayShare(first.call.request, next.call.request) ? undefined : "shape";
  }

  #redraft(): void {
    this.#stale = false;
    for (const item of this.candidates()) {
      this.#offer(item);
      if (this.#closed) return;
    }
  }

  #offer(item: T): void {
    const rows = this.#rows + item.call.batchSize;
    const first = this.#draft[0];
    if (first) {
      if (rows > this.#enoughRows) this.#preferredCount ||= this.#draft.length;
      this.#closed = this.obstacle(first, item) ?? (rows > this.maxRows ? "full" : undefined);
      if (this.#closed) return;
    }
    this.#draft.push(item);
    this.#rows = rows;
    this.#oldestUs = Math.min(this.#oldestUs, item.sinceUs);
    if (this.#preferredRows.has(rows)) this.#preferredCount = this.#draft.length;
  }
}
