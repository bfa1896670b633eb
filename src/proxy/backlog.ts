import { setImmediate as nextTurn } from "node:timers/promises";
import type { Log } from "../base/log.ts";
import { messageOf } from "../base/status.ts";
import type { Steps } from "../base/steps.ts";
import type { Allocator } from "../tensor/json/read-tensor.ts";

/** Of one body or message: as it was sent, as inflated, and as tensors. */
export const MAX_MESSAGE_BYTES = 64 * 1024 * 1024;
const MAX_BYTES = 4 * MAX_MESSAGE_BYTES;
/** About what the objects of a piece or a job take. */
const OVERHEAD_BYTES = 512;

/**
 * Traffic that has been passed on and is yet to be read. It is read in the order in which it went by, which is
 * what sequences and streams depend on. Traffic never waits for it: what does not fit is not recorded.
 */
export class Backlog {
  readonly #log: Log;
  #bytes = 0;
  #last: Promise<void> = Promise.resolve();

  constructor(log: Log) {
    this.#log = log;
  }

  /** Returns what to give back, or 0 if there is no room. */
  take(bytes: number): number {
    if (this.#bytes + bytes + OVERHEAD_BYTES > MAX_BYTES) return 0;
    this.#bytes += bytes + OVERHEAD_BYTES;
    return bytes + OVERHEAD_BYTES;
  }

  release(taken: number): void {
    this.#bytes -= taken;
  }

  /** Gives `taken` back once the job has run. */
  add(job: () => void | Promise<void>, taken = 0): void {
    this.#last = this.#last
      .then(job)
      .catch((fault) => this.#log.error(`the recorder failed on a request: ${messageOf(fault)}`))
      .then(() => this.release(taken));
  }

  /** Resolves once the jobs so far have run. */
  settled(): Promise<void> {
    return this.#last;
  }
}

/** Lets traffic pass between the steps. */
export async function inTurns<T>(steps: Steps<T>): Promise<T> {
  for (let step = steps.next(); ; step = steps.next()) {
    if (step.done) return step.value;
    await nextTurn();
  }
}

/** Hears of each piece that one message grows by, and throws once it is too large. */
export function growthLimit(): (bytes: number) => void {
  let total = 0;
  return (bytes) => {
    total += bytes;
    if (total > MAX_MESSAGE_BYTES) throw new Error(`it is larger than ${MAX_MESSAGE_BYTES} bytes`);
  };
}

export function boundedAllocator(): Allocator {
  const grow = growthLimit();
  return {
    allocate(_name, bytes) {
      grow(bytes);
      return Buffer.allocUnsafe(bytes);
    },
  };
}
