import { Queue, type QueueNode } from "../../base/queue.ts";

export interface Ranked<T> {
  /** The lowest goes first. */
  readonly level: number;
  readonly bulk: boolean;
  /** Belongs to the queue. */
  node: QueueNode<T> | undefined;
}

class Level<T extends Ranked<T>> {
  readonly number: number;
  readonly punctual = new Queue<T>();
  readonly bulk = new Queue<T>();
  readonly delayed = new Queue<T>();

  constructor(number: number) {
    this.number = number;
  }

  get size(): number {
    return this.punctual.size + this.bulk.size + this.delayed.size;
  }

  get hasBothKinds(): boolean {
    return this.bulk.size > 0 && this.punctual.size > 0;
  }

  laneOf(item: T): Queue<T> {
    return item.bulk ? this.bulk : this.punctual;
  }
}

/** Orders by level, then by arrival. A model may declare 2^64 levels, so only those in use exist. */
export class PriorityQueue<T extends Ranked<T>> {
  /** The most bulk items that `inTurn` gives. */
  maxBulk = Number.POSITIVE_INFINITY;
  readonly #levels: Level<T>[] = [];
  #size = 0;
  /** How many other items go before the next bulk ones. They are counted when their turn begins. */
  #leftInTurn: number | undefined;

  get size(): number {
    return this.#size;
  }

  /** Whether `inTurn` leaves out items that wait for their turn. */
  get takesTurns(): boolean {
    return this.#levels.some((level) => level.hasBothKinds || level.bulk.size > this.maxBulk);
  }

  sizeAt(level: number): number {
    return this.#find(level)?.size ?? 0;
  }

  /** True if nothing comes after the item. */
  push(item: T): boolean {
    const level = this.#open(item.level);
    item.node = level.laneOf(item).push(item);
    this.#size += 1;
    return level.delayed.size + level.bulk.size === 0 && level === this.#levels.at(-1);
  }

  unshift(item: T): void {
    item.node = this.#open(item.level).laneOf(item).unshift(item);
    this.#size += 1;
  }

  /** Moves the item behind the rest of its level, later arrivals included. */
  delay(item: T): void {
    const level = this.#find(item.level);
    if (item.node && level?.laneOf(item).remove(item.node)) item.node = level.delayed.push(item);
  }

  remove(item: T): void {
    const level = this.#find(item.level);
    if (!level || !item.node) return;
    if (!level.laneOf(item).remove(item.node)) level.delayed.remove(item.node);
    item.node = undefined;
    this.#size -= 1;
    // The last one stays, because most models use a single level that empties all the time.
    if (level.size === 0 && this.#levels.length > 1) this.#levels.splice(this.#indexOf(item.level), 1);
  }

  *[Symbol.iterator](): Generator<T, void, undefined> {
    for (const { punctual, bulk, delayed } of this.#levels) {
      for (const lane of [punctual, bulk, delayed])
        for (let node = lane.first; node; node = node.next) yield node.item;
    }
  }

  /** The items that the next batch may take, in order. The two kinds of one level never share it. */
  *inTurn(): Generator<T, void, undefined> {
    for (const { punctual, bulk, delayed, hasBothKinds } of this.#levels) {
      const lane = bulk.size > 0 && (this.#leftInTurn === 0 || punctual.size === 0) ? bulk : punctual;
      let left = lane === bulk ? this.maxBulk : lane.size;
      for (let node = lane.first; node && left-- > 0; node = node.next) yield node.item;
      if (hasBothKinds || left < 0) return;
      for (let node = delayed.first; node; node = node.next) yield node.item;
    }
  }

  /**
   * Call it before the batch is removed. The turn of bulk items is one batch. That of the others is as many as they
   * need, for they may not fit together, and would then wait for a bulk batch each.
   */
  countTurn(batch: readonly T[]): void {
    const [first] = batch;
    const level = first && this.#find(first.level);
    if (!level || first.bulk || level.bulk.size === 0) this.#leftInTurn = undefined;
    else this.#leftInTurn = Math.max((this.#leftInTurn ?? level.punctual.size) - batch.length, 0);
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
