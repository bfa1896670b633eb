/** The runtime's KV cache, in which sequences can share the cells of a common start. */
export interface KvMemory {
  readonly sequences: number;
  /** False if a sequence can be continued only from its end. */
  readonly canRewind: boolean;
  /** Whether the sequence still has all that a token at this position looks back on. */
  canResume(sequence: number, length: number): boolean;
  truncate(sequence: number, length: number): void;
  /** Into an empty sequence. */
  copy(from: number, to: number, length: number): void;
}

/** One sequence of the cache. Once released, it keeps its tokens until the room is needed. */
export class Slot {
  readonly sequence: number;
  /** The name of the key whose tokens it has. Only slots of one owner share cells. */
  owner: string | undefined;
  readonly tokens: number[] = [];
  /** For each token, how many slots hold its cell. */
  readonly cells: { holders: number }[] = [];

  constructor(sequence: number) {
    this.sequence = sequence;
  }
}

export function commonLength(a: readonly number[], b: readonly number[]): number {
  const most = Math.min(a.length, b.length);
  let length = 0;
  while (length < most && a[length] === b[length]) length++;
  return length;
}

/** Accounts for every cell, so that a step is never started without room. */
export class KvCache {
  readonly capacity: number;
  readonly #memory: KvMemory;
  readonly #slots: readonly Slot[];
  /** The one that was released longest ago comes first. */
  #idle: Slot[];
  #used = 0;

  constructor(memory: KvMemory, capacity: number) {
    this.#memory = memory;
    this.capacity = capacity;
    this.#slots = Array.from({ length: memory.sequences }, (_, sequence) => new Slot(sequence));
    this.#idle = [...this.#slots];
  }

  get hasIdleSlot(): boolean {
    return this.#idle.length > 0;
  }

  get usedCells(): number {
    return this.#used;
  }

  /** Those that no request holds are not counted. */
  get busyCells(): number {
    const busy = this.#slots.filter((slot) => !this.#idle.includes(slot));
    return new Set(busy.flatMap(({ cells }) => cells)).size;
  }

  /** A slot with the longest start of these tokens that the cache has. Only if `hasIdleSlot`. */
  acquire(tokens: readonly number[], owner?: string): Slot {
    // One that has little more than this start is worth no more than the new request's copy of it will be.
    const isRedundant = (slot: Slot): boolean =>
      (slot.owner === owner ? commonLength(slot.tokens, tokens) : 0) >= slot.tokens.length * 0.9;
    const [best, length] = this.#longestStart(tokens, owner);
    const idle = this.#idle;
    const slot =
      best && idle.includes(best) && isRedundant(best) ? best : (idle.find(isRedundant) ?? (idle[0] as Slot));
    this.#idle = idle.filter((each) => each !== slot);
    this.#take(slot, best, length);
    slot.owner = owner;
    return slot;
  }

  /** Takes over a longer start of the slot's request, if another slot has come to have one. */
  catchUp(slot: Slot, tokens: readonly number[]): void {
    const [best, length] = this.#longestStart(tokens, slot.owner);
    if (length > slot.tokens.length) this.#take(slot, best, length);
  }

  release(slot: Slot): void {
    this.#idle.push(slot);
  }

  /** Forgets released tokens until this many cells are free. False if that is not enough. */
  makeRoom(cells: number): boolean {
    const lacking = (): number => this.#used + cells - this.capacity;
    for (const slot of this.#idle) {
      if (lacking() <= 0) return true;
      // From the end, because other prompts may have the same start. A shared end frees nothing, so then all goes.
      const kept = slot.tokens.length - lacking();
      this.#truncate(slot, this.#memory.canRewind && slot.cells[kept]?.holders === 1 ? kept : 0);
    }
    return lacking() <= 0;
  }

  append(slot: Slot, tokens: readonly number[]): void {
    for (const token of tokens) {
      slot.tokens.push(token);
      slot.cells.push({ holders: 1 });
    }
    this.#used += tokens.length;
  }

  /** Without the last token, which must be computed for its logits. */
  #longestStart(tokens: readonly number[], owner: string | undefined): [Slot | undefined, number] {
    let best: [Slot | undefined, number] = [undefined, 0];
    for (const slot of this.#slots) {
      if (slot.owner !== owner) continue;
      const length = Math.min(commonLength(slot.tokens, tokens), tokens.length - 1);
      if (length <= best[1] || (length < slot.tokens.length && !this.#memory.canRewind)) continue;
      if (this.#memory.canResume(slot.sequence, length)) best = [slot, length];
    }
    return best;
  }

  #take(slot: Slot, source: Slot | undefined, length: number): void {
    this.#truncate(slot, slot === source ? length : 0);
    if (!source || slot === source) return;
    this.#memory.copy(source.sequence, slot.sequence, length);
    for (const [at, cell] of source.cells.slice(0, length).entries()) {
      cell.holders += 1;
      slot.cells.push(cell);
      slot.tokens.push(source.tokens[at] as number);
    }
  }

  #truncate(slot: Slot, length: number): void {
    if (length === slot.tokens.length) return;
    this.#memory.truncate(slot.sequence, length);
    slot.tokens.length = length;
    for (const cell of slot.cells.splice(length)) if (--cell.holders === 0) this.#used -= 1;
  }
}
