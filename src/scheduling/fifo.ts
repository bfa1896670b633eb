import { Queue, type QueueNode } from "../base/queue.ts";
import type { Call, CallHolder } from "../contract/call.ts";
import { queueIsFull } from "./errors.ts";
import { StatelessScheduler } from "./stateless.ts";

class QueuedCall implements CallHolder {
  readonly #queue: Queue<Call>;
  readonly #node: QueueNode<Call>;

  constructor(queue: Queue<Call>, node: QueueNode<Call>) {
    this.#queue = queue;
    this.#node = node;
  }

  cancelled(call: Call): void {
    this.#queue.remove(this.#node);
    call.abandon();
  }
}

/** The default: one call at a time, in order of arrival. */
export class FifoScheduler extends StatelessScheduler {
  readonly sendsAhead = true;
  readonly #queue = new Queue<Call>();

  get size(): number {
    return this.#queue.size;
  }

  enqueue(call: Call): void {
    if (this.#queue.size >= this.host.maxQueuedCalls) throw queueIsFull(this.host);
    call.holder = new QueuedCall(this.#queue, this.#queue.push(call));
  }

  hasBatch(): boolean {
    return this.#queue.size > 0;
  }

  takeBatch(): readonly Call[] {
    return [this.#shift()];
  }

  protected pushFront(call: Call): void {
    call.holder = new QueuedCall(this.#queue, this.#queue.unshift(call));
  }

  protected takeAll(): Call[] {
    return Array.from({ length: this.#queue.size }, () => this.#shift());
  }

  #shift(): Call {
    const call = this.#queue.shift() as Call;
    call.holder = undefined;
    return call;
  }
}
