import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { type Clock, type Timer, US_PER_SECOND } from "../base/clock.ts";
import { loadLibc } from "../base/libc.ts";

export interface Heap {
  collectYoung(): void;
  /** Fresh pages cost more than the copy into them, so a burst reuses its own. */
  keepFreed(): void;
  /** Frees what a burst has left, and gives the memory back to the system. */
  afterBurst(): void;
  /** Brings the next full collection forward. V8 still runs it in small steps, and only with something to gain. */
  collectOldSooner(): void;
}

const MIB = 1024 * 1024;
/** Well below the amount at which V8 starts a full collection. */
export const YOUNG_AFTER_BYTES = 6 * MIB;
/** Left to V8, one comes after some 700, and takes long enough to show in the 99th percentile of latency. */
export const YOUNG_AFTER_REQUESTS = 256;
export const BURST_BYTES = 16 * MIB;
const POOL_BYTES = 32 * 1024;
export const QUIET_US = 5 * US_PER_SECOND;
/** Of the room between what is live and the heap's limit. That is some 6 MiB in a small server. */
const SOONER_PERCENT = 10;

/**
 * Frees the buffers of requests that have ended. They lie outside V8's heap, so left alone it answers a
 * run of large ones with full collections, which take half the CPU, and keeps a burst's memory for long.
 */
export class GcPacer implements Disposable {
  readonly #clock: Clock;
  readonly #heap: Heap;
  #youngBytes = 0;
  #youngRequests = 0;
  #recentBytes = 0;
  #quiet: Timer | undefined;
  #disposed = false;

  constructor(clock: Clock, heap: Heap = new V8Heap()) {
    this.#clock = clock;
    this.#heap = heap;
  }

  /** `heldBytes` belong to requests that go on. */
  released(bytes: number, heldBytes: number): void {
    if (bytes === 0) return;
    this.#youngBytes += bytes;
    this.#youngRequests += 1;
    const isGoodMoment = heldBytes === 0 && this.#youngRequests >= YOUNG_AFTER_REQUESTS;
    if (this.#youngBytes < YOUNG_AFTER_BYTES && !isGoodMoment) return;
    // What survives two young collections needs a full one, so they must be rarer than requests are long.
    if (this.#youngBytes < 2 * heldBytes || this.#disposed) return;
    this.#recentBytes += this.#youngBytes;
    this.#youngBytes = this.#youngRequests = 0;
    // Later, when the caller has let go too.
    setImmediate(() => this.#heap.collectYoung());
    if (this.#quiet || this.#recentBytes < BURST_BYTES) return;
    this.#heap.keepFreed();
    this.#awaitQuiet();
  }

  /**
   * A model's objects are old, so only a full collection frees them. By the margin of `tuneCollector`, hundreds of
   * unloads would pile up before one, and V8 keeps the pages that they filled.
   */
  unloaded(): void {
    if (!this.#disposed) this.#heap.collectOldSooner();
  }

  [Symbol.dispose](): void {
    this.#disposed = true;
    this.#quiet?.cancel();
  }

  #awaitQuiet(): void {
    this.#recentBytes = 0;
    this.#quiet = this.#clock.after(QUIET_US, () => {
      this.#quiet = undefined;
      if (this.#recentBytes >= BURST_BYTES) this.#awaitQuiet();
      else this.#heap.afterBurst();
    });
  }
}

type Collect = (options?: { type: "minor" | "major"; execution?: "sync"; flavor?: "last-resort" }) => void;

class V8Heap implements Heap {
  #collect: Collect | undefined;
  #isSooner = false;
  /** After a full collection, the usual margin holds again. */
  readonly #collected = new FinalizationRegistry<void>(() => this.#setSooner(false));

  collectYoung(): void {
    this.#collect ??= exposedCollect();
    this.#collect({ type: "minor" });
  }

  keepFreed(): void {
    loadLibc()?.keepHeap();
  }

  afterBurst(): void {
    // Another thread frees the buffers that a collection finds, and the next collection waits for it.
    this.collectYoung();
    this.collectYoung();
    // A full collection stops the server for tens of milliseconds, so it must have something to gain.
    if (process.memoryUsage().arrayBuffers >= BURST_BYTES) {
      this.#collect?.();
      this.collectYoung();
    }
    loadLibc()?.trimHeap();
  }

  collectOldSooner(): void {
    if (this.#isSooner) return;
    this.#setSooner(true);
    // A symbol is old from the start. Node.js 26 would finalize an object in the next young collection.
    this.#collected.register(Symbol());
  }

  #setSooner(isSooner: boolean): void {
    this.#isSooner = isSooner;
    setFlagsFromString(`--incremental-marking-soft-trigger=${isSooner ? SOONER_PERCENT : 0}`);
  }
}

function exposedCollect(): Collect {
  if (globalThis.gc) return globalThis.gc as Collect;
  setFlagsFromString("--expose-gc");
  const collect: Collect = runInNewContext("gc");
  setFlagsFromString("--no-expose-gc");
  return collect;
}

/** Loading the code grows the heap by some 15 MiB, which an idle server would keep. */
export function shrinkHeap(): void {
  exposedCollect()({ type: "major", execution: "sync", flavor: "last-resort" });
}

/** For a process that is a server and nothing else. */
export function tuneCollector(): void {
  // A burst of waiting requests would convince V8 for good that requests are long-lived.
  setFlagsFromString("--no-allocation-site-pretenuring");
  // Young collections are short, and the other cores belong to the models.
  setFlagsFromString("--no-parallel-scavenge");
  // Buffers count against the heap's limit, and with the usual margin a few images would reach it.
  setFlagsFromString("--heap-growing-percent=300");
  // Small buffers are cut from a pool, and each new pool is an allocation outside the heap.
  Buffer.poolSize = Math.max(Buffer.poolSize, POOL_BYTES);
}
