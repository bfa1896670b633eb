import type { Timer } from "../../base/clock.ts";
import type { QueueNode } from "../../base/queue.ts";
import { unavailable } from "../../base/status.ts";
import type { Padding } from "../../config/padding.ts";
import type { Call, CallHolder } from "../../contract/call.ts";
import type { InstanceKey, SchedulerHost } from "../../contract/scheduler.ts";
import type { ModelConfig, ModelDynamicBatching } from "../../generated/model_config_pb.ts";
import type { BatchMeter } from "../../metrics/batch-meter.ts";
import { queueIsFull } from "../errors.ts";
import { BucketFormer, type RankedCandidate } from "../padding/bucket-former.ts";
import { Padder } from "../padding/padder.ts";
import { ResponseOrder } from "../response-order.ts";
import { StatelessScheduler } from "../stateless.ts";
import { BatchFormer } from "./batch-former.ts";
import { BulkLimit } from "./bulk-limit.ts";
import { PriorityQueue, type Ranked } from "./priority-queue.ts";
import { QueuePolicies } from "./queue-policy.ts";

class QueuedCall implements RankedCandidate, Ranked<QueuedCall>, CallHolder {
  readonly call: Call;
  readonly level: number;
  readonly bulk: boolean;
  readonly #withdraw: (queued: QueuedCall) => void;
  node: QueueNode<QueuedCall> | undefined;
  expiry: Timer | undefined;
  delayed = false;

  constructor(call: Call, level: number, withdraw: (queued: QueuedCall) => void) {
    this.call = call;
    this.level = level;
    this.bulk = call.context.bulk === true;
    this.#withdraw = withdraw;
  }

  get sinceUs(): number {
    return this.call.queuedUs;
  }

  cancelled(): void {
    this.#withdraw(this);
  }

  pausedChanged(): void {
    this.#withdraw(this);
  }
}

/** Joins waiting calls into batches, by priority and then by arrival. Bulk calls take turns with the others. */
export class DynamicBatcher extends StatelessScheduler {
  readonly sendsAhead = false;
  readonly #queue = new PriorityQueue<QueuedCall>();
  readonly #bulkLimit = new BulkLimit();
  readonly #policies: QueuePolicies;
  readonly #former: BatchFormer<QueuedCall>;
  readonly #order: ResponseOrder | undefined;
  readonly #padder: Padder | undefined;
  readonly #meter: BatchMeter;

  constructor(
    config: ModelConfig,
    settings: ModelDynamicBatching,
    host: SchedulerHost,
    meter: BatchMeter,
    padding: Padding | undefined,
  ) {
    super(host);
    this.#policies = new QueuePolicies(settings);
    const inTurn = { [Symbol.iterator]: () => this.#queue.inTurn() };
    this.#former = padding
      ? new BucketFormer(config, settings, host, inTurn, padding)
      : new BatchFormer(config, settings, host, inTurn);
    this.#padder = padding && new Padder(padding, meter);
    this.#meter = meter;
    this.#order = settings.preserveOrdering ? new ResponseOrder() : undefined;
  }

  get size(): number {
    return this.#queue.size;
  }

  protected admit(call: Call): void {
    const level = this.#policies.levelOf(call.request);
    const { maxSize } = this.#policies.at(level);
    if (maxSize === 0) {
      if (this.size >= this.host.maxQueuedCalls) throw queueIsFull(this.host);
    } else if (this.#queue.sizeAt(level) >= maxSize) {
      throw queueIsFull(this.host, maxSize, "max_queue_size in its config.pbtxt");
    }
    this.#padder?.admit(call);
  }

  protected pushBack(call: Call): void {
    const queued = this.#hold(call);
    if (queued.bulk) this.#limitBulk();
    if (this.#queue.push(queued)) this.#former.appended(queued);
    else this.#former.reset();
  }

  hasBatch(): boolean {
    // Waiting for company would leave an instance idle while the other kind of call has work for it.
    return this.#former.isDue(this.#queue.takesTurns);
  }

  takeBatch(): readonly Call[] {
    this.#meter.closed(this.#former.reason);
    const taken = this.#former.take();
    this.#queue.countTurn(taken);
    const batch = taken.map(this.#release);
    this.#padder?.pad(batch);
    // Calls join as they leave the queue, so that priorities and timeouts keep their meaning.
    if (this.#order) for (const call of batch) call.responder = this.#order.join(call.responder, call);
    return batch;
  }

  override executed(_: InstanceKey, batch: readonly Call[]): void {
    const [first] = batch;
    if (!first?.context.bulk || !first.times) return;
    this.#bulkLimit.record(batch.length, first.times.inferUs, this.host.clock.nowUs());
    this.#limitBulk();
  }

  protected pushFront(call: Call): void {
    this.#queue.unshift(this.#hold(call));
    this.#former.reset();
  }

  protected override waitsApart(call: Call): boolean {
    return call.paused && !this.#isAwaited(call);
  }

  /** It was put back, and everyone's later responses wait for its own, so no pause may keep it from running. */
  #isAwaited(call: Call): boolean {
    return this.#order?.hasJoined(call.responder) === true;
  }

  protected takeAll(): Call[] {
    return [...this.#queue].map(this.#release);
  }

  #limitBulk(): void {
    this.#queue.maxBulk = this.#bulkLimit.rowsAt(this.host.clock.nowUs());
    this.#former.reset();
  }

  #hold(call: Call): QueuedCall {
    const level = this.#policies.levelOf(call.request);
    this.#padder?.unpad(call);
    const queued = new QueuedCall(call, level, this.#withdraw);
    call.holder = queued;
    const timeoutUs = this.#policies.at(level).timeoutUsOf(call.request);
    if (timeoutUs > 0) {
      const { clock } = this.host;
      const leftUs = Math.max(call.queuedUs + call.setAsideUs + timeoutUs - clock.nowUs(), 0);
      queued.expiry = clock.after(leftUs, () => this.#expire(queued, timeoutUs));
    }
    return queued;
  }

  readonly #release = (queued: QueuedCall): Call => {
    this.#queue.remove(queued);
    this.#former.reset();
    queued.expiry?.cancel();
    queued.call.holder = undefined;
    return queued.call;
  };

  readonly #withdraw = (queued: QueuedCall): void => {
    if (!queued.call.cancelled && this.#isAwaited(queued.call)) return;
    const call = this.#release(queued);
    if (call.cancelled) call.abandon();
    else this.setAside(call);
    this.host.wake();
  };

  #expire(queued: QueuedCall, timeoutUs: number): void {
    if (this.#policies.at(queued.level).delays) {
      queued.delayed = true;
      this.#queue.delay(queued);
      this.#former.reset();
    } else {
      this.#release(queued).fail(
        unavailable(
          `Request timeout expired after ${timeoutUs} microseconds in the queue of model ` +
            `'${this.host.modelName}'. Retry later, add instances, or allow a longer timeout.`,
        ),
      );
    }
    this.host.wake();
  }
}
