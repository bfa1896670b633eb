import { Queue, type QueueNode } from "../base/queue.ts";
import type { Call, CallHolder } from "../contract/call.ts";
import { queueIsFull } from "./errors.ts";
import { StatelessScheduler } from "./stateless.ts";

class QueuedCall implements CallHolder {
  readonly #node: QueueNode<Call>;
  readonly #withdraw: (node: QueueNode<Call>) => void;

  constructor(node: QueueNode<Call>, withdraw: (node: QueueNode<Call>) => void) {
    this.#node = node;
    this.#withdraw = withdraw;
  }

  cancelled(): void {
    this.#withdraw(this.#node);
  }

  pausedChanged(): void {
    this.#withdraw(this.#node);
  }
}

/** The default: one call at a time, in order of arrival. */
export class FifoScheduler extends StatelessScheduler {
  readonly sendsAhead = true;
  readonly #queue = new Queue<Call>();

  get size(): number {
    return this.#queue.size;
  }

  hasBatch(): boolean {
    return this.#queue.size > 0;
  }

  takeBatch(): readonly Call[] {
    return [this.#shift()];
  }

  protected admit(): void {
    if (this.#queue.size >= this.host.maxQueuedCalls) throw queueIsFull(this.host);
  }

  protected pushBack(call: Call): void {
    call.holder = new QueuedCall(this.#queue.push(call), this.#withdraw);
  }

  protected pushFront(call: Call): void {
    call.holder = new QueuedCall(this.#queue.unshift(call), this.#withdraw);
  }

  protected takeAll(): Call[] {
    return Array.from({ length: this.#queue.size }, () => this.#shift());
  }

  #shift(): Call {
    const call = this.#queue.shift() as Call;
    call.holder = undefined;
    return call;
  }

  readonly #withdraw = (node: QueueNode<Call>): void => {
    this.#queue.remove(node);
    if (node.item.cancelled) node.item.abandon();
    else this.setAside(node.item);
  };
}
