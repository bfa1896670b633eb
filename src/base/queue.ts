/** An item's place in a queue, by which it can leave from the middle. */
export interface QueueNode<T> {
  readonly item: T;
  readonly next: QueueNode<T> | undefined;
}

interface Link<T> extends QueueNode<T> {
  next: Link<T> | undefined;
  previous: Link<T> | undefined;
  queue: Queue<T> | undefined;
}

/** First in, first out. Every operation takes constant time, whatever the length. */
export class Queue<T> {
  #first: Link<T> | undefined;
  #last: Link<T> | undefined;
  #size = 0;

  get size(): number {
    return this.#size;
  }

  get first(): QueueNode<T> | undefined {
    return this.#first;
  }

  push(item: T): QueueNode<T> {
    return this.#insert({ item, previous: this.#last, next: undefined, queue: this });
  }

  unshift(item: T): QueueNode<T> {
    return this.#insert({ item, previous: undefined, next: this.#first, queue: this });
  }

  shift(): T | undefined {
    const first = this.#first;
    if (first) this.remove(first);
    return first?.item;
  }

  /** False if the item has already left. */
  remove(node: QueueNode<T>): boolean {
    const link = node as Link<T>;
    if (link.queue !== this) return false;
    if (link.previous) link.previous.next = link.next;
    else this.#first = link.next;
    if (link.next) link.next.previous = link.previous;
    else this.#last = link.previous;
    link.queue = link.previous = link.next = undefined;
    this.#size -= 1;
    return true;
  }

  /** The item being visited may be removed. */
  *[Symbol.iterator](): Generator<T, void, undefined> {
    for (let link = this.#first; link; ) {
      const { item, next } = link;
      yield item;
      link = next;
    }
  }

  #insert(link: Link<T>): Link<T> {
    if (link.previous) link.previous.next = link;
    else this.#first = link;
    if (link.next) link.next.previous = link;
    else this.#last = link;
    this.#size += 1;
    return link;
  }
}
