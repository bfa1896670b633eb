import { Queue, type QueueNode } from "../../base/queue.ts";

export interface Ranked<T> {
  /** The lowest goes first. */
  readonly level: number;
  /** Belongs to the queue. */
  node: QueueNode<T> | undefined;
}

class Level<T> {
  readonly number: number;
  readonly punctual = new Queue<T>();
  readonly delayed = new Queue<T>();

  constructor(number: number) {
    this.number = number;
  }

  get size(): number {
    return this.punctual.size + this.delayed.size;
  }
}

/** Orders by level, then by arrival. A model may declare 2^64 levels, so only those in use exist. */
export class PriorityQueue<T extends Ranked<T>> {
  readonly #levels: Level<T>[] = [];
  #size = 0;

  get size(): number {
    return this.#size;
  }

  sizeAt(level: number): number {
    return this.#find(level)?.size ?? 0;
  }

  /** True if nothing comes after the item. */
  push(item: T): boolean {
    const level = this.#open(item.level);
    item.node = level.punctual.push(item);
    this.#size += 1;
    return level.delayed.size === 0 && level === this.#levels.at(-1);
  }

  unshift(item: T): void {
    item.node = this.#open(item.level).punctual.unshift(item);
    this.#size += 1;
  }

  /** Moves the item behind the rest of its level, later arrivals included. */
  delay(item: T): void {
    const level = this.#find(item.level);
    if (item.node && level?.punctual.remove(item.node)) item.node = level.delayed.push(item);
  }

  remove(item: T): void {
    const level = this.#find(item.level);
    if (!level || !item.node) return;
    if (!level.punctual.remove(item.node)) level.delayed.remove(item.node);
    item.node = undefined;
    this.#size -= 1;
    // The last one stays, because most models use a single level that empties all the time.
    if (level.size === 0 && this.#levels.length > 1) this.#levels.splice(this.#indexOf(item.level), 1);
  }

  *[Symbol.iterator](): Generator<T, void, undefined> {
    for (const { punctual, delayed } of this.#levels) {
      for (let node = punctual.first; node; node = node.next) yield node.item;
      for (let node = delayed.first; node; node = node.next) yield node.item;
    }
  }

  #find(number: number): Level<T> | undefined {
    const level = this.#levels[this.#indexOf(number)];
    return level?.number === number ? level : undefined;
  }

  #open(number: number): Level<T> {
    let level = this.#find(number);
    if (!level) {
      level = new Level(number);
      if (this.#size === 0) this.#levels.length = 0;
      this.#levels.splice(this.#indexOf(number), 0, level);
    }
    return level;
  }

  /** Where the level is, or would be. */
  #indexOf(number: number): number {
    let low = 0;
    let high = this.#levels.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#levels[middle] as Level<T>).number < number) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
