import { IdTable } from "../base/id-table.ts";
import { violation } from "./protocol.ts";
import type { Stream } from "./stream.ts";

/** The open streams of a connection. */
export class StreamTable {
  /** The highest id that the client has used. */
  lastId = 0;
  readonly #streams = new IdTable<Stream>();
  /** A client chooses its ids, and could otherwise put all of them in one bucket. */
  readonly #multiplier = (Math.random() * 2 ** 32) | 1;

  get size(): number {
    return this.#streams.size;
  }

  /** Undefined if it has closed. Throws if it was never opened. */
  find(id: number): Stream | undefined {
    if (id > this.lastId || id % 2 === 0) throw violation(`stream ${id} has not been opened`);
    return this.#streams.get(this.#keyOf(id));
  }

  add(stream: Stream): void {
    this.#streams.add(this.#keyOf(stream.id), stream);
  }

  delete(stream: Stream): void {
    this.#streams.delete(this.#keyOf(stream.id));
  }

  /** Oldest first. */
  all(): Stream[] {
    return this.#streams.items().sort((a, b) => a.id - b.id);
  }

  /** Both steps can be undone, so no two ids share a key. */
  #keyOf(id: number): number {
    const product = Math.imul(id, this.#multiplier);
    return product ^ (product >>> 17);
  }
}
