interface Entry<T> {
  readonly id: number;
  readonly item: T;
  next: Entry<T> | undefined;
}

const FIRST_BUCKETS = 64;

/**
 * Items by a serial number, for those that come and go with every request. A Map would keep each of them,
 * and all that it refers to, until the next full collection: V8 links the tables that it has outgrown.
 */
export class IdTable<T> {
  #buckets: (Entry<T> | undefined)[] = new Array(FIRST_BUCKETS).fill(undefined);
  #size = 0;

  get size(): number {
    return this.#size;
  }

  get(id: number): T | undefined {
    let entry = this.#buckets[this.#bucketOf(id)];
    while (entry && entry.id !== id) entry = entry.next;
    return entry?.item;
  }

  /** The id must be new. */
  add(id: number, item: T): void {
    this.#size += 1;
    if (this.#size > this.#buckets.length) this.#grow();
    this.#link({ id, item, next: undefined });
  }

  /** False if there was none. */
  delete(id: number): boolean {
    const bucket = this.#bucketOf(id);
    let previous: Entry<T> | undefined;
    for (let entry = this.#buckets[bucket]; entry; previous = entry, entry = entry.next) {
      if (entry.id !== id) continue;
      if (previous) previous.next = entry.next;
      else this.#buckets[bucket] = entry.next;
      this.#size -= 1;
      return true;
    }
    return false;
  }

  items(): T[] {
    return this.#entries().map(({ item }) => item);
  }

  /** Empties the table, and returns its items in the order of their ids. */
  takeAll(): T[] {
    const entries = this.#entries().sort((a, b) => a.id - b.id);
    this.#buckets.fill(undefined);
    this.#size = 0;
    return entries.map(({ item }) => item);
  }

  #bucketOf(id: number): number {
    return id & (this.#buckets.length - 1);
  }

  #link(entry: Entry<T>): void {
    const bucket = this.#bucketOf(entry.id);
    entry.next = this.#buckets[bucket];
    this.#buckets[bucket] = entry;
  }

  #entries(): Entry<T>[] {
    const entries: Entry<T>[] = [];
    for (const first of this.#buckets) for (let entry = first; entry; entry = entry.next) entries.push(entry);
    return entries;
  }

  #grow(): void {
    const entries = this.#entries();
    this.#buckets = new Array(2 * this.#buckets.length).fill(undefined);
    for (const entry of entries) this.#link(entry);
  }
}
