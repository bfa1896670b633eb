/** About what an entry takes beside its key and value. */
const ENTRY_SIZE = 256;

/** Keeps the values that were used last, up to a total size. */
export class Recent<T> {
  readonly #limit: number;
  /** The one that was used longest ago comes first. */
  readonly #entries = new Map<string, { readonly value: T; readonly size: number }>();
  #size = 0;

  constructor(limit: number) {
    this.#limit = limit;
  }

  get(key: string): T | undefined {
    const entry = this.#entries.get(key);
    if (entry && this.#entries.delete(key)) this.#entries.set(key, entry);
    return entry?.value;
  }

  /** For a key that it does not have. */
  add(key: string, value: T, valueSize: number): void {
    const size = ENTRY_SIZE + key.length + valueSize;
    if (size > this.#limit) return;
    this.#entries.set(key, { value, size });
    this.#size += size;
    for (const [oldest, entry] of this.#entries) {
      if (this.#size <= this.#limit) break;
      this.#entries.delete(oldest);
      this.#size -= entry.size;
    }
  }
}
