import { type Clock, US_PER_SECOND } from "../../../base/clock.ts";
import { commonLength, KvCache, type KvMemory, type Slot } from "./kv-cache.ts";
import type { Sizes } from "./sizes.ts";

export const MAX_STEP_TOKENS = 512;
const LEAST_CHUNK_TOKENS = 32;
/** About how long a step may spend on prompts: while answers are flowing, and otherwise. */
const CHUNK_US = { flowing: US_PER_SECOND / 10, idle: US_PER_SECOND / 2 };
/** A shorter common start is not worth waiting for. */
const LEAST_SHARED_TOKENS = 16;
/** How much of its answer a request must have room for before it starts. Few use all that they may. */
const ANSWER_ROOM_TOKENS = 256;

/** The next tokens of one sequence. */
export interface Row {
  readonly sequence: number;
  readonly position: number;
  readonly tokens: readonly number[];
  readonly wantsLogits: boolean;
}

export interface Decoder extends KvMemory {
  /** The logits after each row that wants them. They are valid until the next call. */
  decode(rows: readonly Row[]): (Float32Array | undefined)[];
}

/** One request, as the scheduler sees it. */
export interface Task {
  /** The prompt, and then the answer so far. */
  readonly tokens: readonly number[];
  /** The most that `tokens` will hold. */
  readonly maxLength: number;
  /** Tasks of different owners share no cells, or one could tell what the other has asked. */
  readonly owner?: string | undefined;
  readonly paused: boolean;
  /** How many of its tokens it has had to compute. */
  computedTokens: number;
  /** Adds a token. False if it has ended. */
  advance(logits: Float32Array): boolean;
}

interface Entry {
  readonly task: Task;
  slot: Slot | undefined;
}
type Running = Entry & { slot: Slot };
type Work = readonly [Running, count: number];

/**
 * Runs requests together, a step at a time. When the KV cache fills, the youngest gives up its cells and waits,
 * and its tokens are computed again later. The oldest always fits, so none is ever lost.
 */
export class Scheduler {
  readonly cache: KvCache;
  preemptions = 0;
  readonly #decoder: Decoder;
  readonly #slots: number;
  readonly #clock: Clock;
  /** Oldest first. */
  #entries: Entry[] = [];
  /** Of the last step that read a prompt. */
  #tokenUs = CHUNK_US.idle / (2 * LEAST_CHUNK_TOKENS);

  constructor(decoder: Decoder, { kvCacheTokens, slots }: Sizes, clock: Clock) {
    this.cache = new KvCache(decoder, kvCacheTokens);
    this.#decoder = decoder;
    this.#slots = slots;
    this.#clock = clock;
  }

  get hasWork(): boolean {
    return this.#entries.some(({ task }) => !task.paused);
  }

  /** Those that gave up their cells go before any new one. */
  get hasFreeSlot(): boolean {
    return this.runningCount < this.#slots && this.#entries.every(({ task, slot }) => slot || task.paused);
  }

  /** Whether the next step only continues answers, as the last one did. */
  get isSteady(): boolean {
    return (
      this.hasWork &&
      this.#entries.every(({ task, slot }) => task.paused || slot?.tokens.length === task.tokens.length - 1)
    );
  }

  get runningCount(): number {
    return this.#running().length;
  }

  /** False if there is no room for it now. */
  add(task: Task): boolean {
    if (!this.hasFreeSlot || !this.#fits(task)) return false;
    const entry = { task, slot: undefined };
    this.#entries.push(entry);
    this.#start(entry);
    return true;
  }

  remove(task: Task): void {
    const entry = this.#entries.find((each) => each.task === task);
    if (entry) this.#stop(entry);
    this.#entries = this.#entries.filter((each) => each !== entry);
  }

  /** Only if `hasWork`. */
  step(): void {
    for (const entry of this.#entries) {
      if (entry.slot || entry.task.paused) continue;
      if (this.runningCount >= this.#slots || !this.#fits(entry.task)) break;
      this.#start(entry);
    }
    let work = this.#plan();
    while (!this.cache.makeRoom(tokensIn(work))) {
      this.#preempt();
      work = this.#plan();
    }
    // llama.cpp splits a batch of a recurrent model wherever its sequences are not in order.
    work.sort(([a], [b]) => a.slot.sequence - b.slot.sequence);
    const rows = work.map(([{ task, slot }, count]): Row => {
      const position = slot.tokens.length;
      const tokens = task.tokens.slice(position, position + count);
      return {
        sequence: slot.sequence,
        position,
        tokens,
        wantsLogits: position + count === task.tokens.length,
      };
    });
    const startUs = this.#clock.nowUs();
    const logits = this.#decoder.decode(rows);
    if (tokensIn(work) >= LEAST_CHUNK_TOKENS)
      this.#tokenUs = (this.#clock.nowUs() - startUs) / tokensIn(work);
    for (const [at, [{ task, slot }, count]] of work.entries()) {
      this.cache.append(slot, (rows[at] as Row).tokens);
      task.computedTokens += count;
      if (logits[at] && !task.advance(logits[at])) this.remove(task);
    }
  }

  #running(): Running[] {
    return this.#entries.filter((entry): entry is Running => entry.slot !== undefined && !entry.task.paused);
  }

  #fits(task: Task): boolean {
    const tasks = [...this.#running().map((entry) => entry.task), task];
    let lacking = -this.cache.capacity;
    for (const { tokens, maxLength } of tasks)
      lacking += Math.min(tokens.length + ANSWER_ROOM_TOKENS, maxLength);
    for (let at = 1; at < tasks.length && lacking > 0 && this.#decoder.canRewind; at++) {
      lacking -= Math.max(...tasks.slice(0, at).map((earlier) => sharable(earlier, tasks[at] as Task)));
    }
    return lacking <= 0;
  }

  #start(entry: Entry): void {
    if (!this.cache.hasIdleSlot) this.#preempt();
    entry.slot = this.cache.acquire(entry.task.tokens, entry.task.owner);
  }

  #stop(entry: Entry): void {
    if (entry.slot) this.cache.release(entry.slot);
    entry.slot = undefined;
  }

  /** One whose reader is behind has no use for its cells now. */
  #preempt(): void {
    const holders = this.#entries.filter(({ slot }) => slot);
    this.#stop(holders.find(({ task }) => task.paused) ?? (holders.at(-1) as Entry));
    this.preemptions += 1;
  }

  /** One token for each answer, and a chunk of the prompts. */
  #plan(): Work[] {
    const running = this.#running();
    for (const entry of running) if (pending(entry) > 1) this.cache.catchUp(entry.slot, entry.task.tokens);
    const work = running.filter((entry) => pending(entry) === 1).map((entry): Work => [entry, 1]);
    const [oldest, ...others] = this.#readers(running.filter((entry) => pending(entry) > 1));
    if (!oldest) return work;

    const affordable = Math.floor(CHUNK_US[work.length > 0 ? "flowing" : "idle"] / this.#tokenUs);
    let left = Math.min(Math.max(affordable, LEAST_CHUNK_TOKENS), MAX_STEP_TOKENS - work.length);
    // Short prompts go first, but the oldest is sure of half.
    let reserved = Math.min(oldest[1], Math.ceil(left / 2));
    for (const [entry, wanted] of [oldest, ...others].sort((a, b) => a[1] - b[1])) {
      if (entry === oldest[0]) reserved = 0;
      const count = Math.min(wanted, left - reserved);
      if (count > 0) work.push([entry, count]);
      left -= count;
    }
    return work;
  }

  /** Those that read their prompts now, and how far. One that starts like an older one waits for its cells. */
  #readers(reading: readonly Running[]): Work[] {
    const wanted = new Map<Running, number>();
    for (const entry of reading) {
      let waits = false;
      for (const [leader, count] of wanted) {
        const shared = sharable(leader.task, entry.task);
        const ahead = shared - leader.slot.tokens.length;
        if (ahead <= 0 || shared - entry.slot.tokens.length < LEAST_SHARED_TOKENS) continue;
        waits = true;
        // A state that cannot be wound back must be copied just where the two part.
        if (!this.#decoder.canRewind) wanted.set(leader, Math.min(count, ahead));
      }
      if (!waits) wanted.set(entry, pending(entry));
    }
    return [...wanted];
  }
}

function pending({ task, slot }: Running): number {
  return task.tokens.length - slot.tokens.length;
}

/** A request computes its last token itself. */
function sharable(other: Task, own: Task): number {
  if (other.owner !== own.owner) return 0;
  return Math.min(commonLength(other.tokens, own.tokens), own.tokens.length - 1);
}

function tokensIn(work: readonly Work[]): number {
  return work.reduce((sum, [, count]) => sum + count, 0);
}
