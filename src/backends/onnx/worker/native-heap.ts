import type { Clock, Timer } from "../../../base/clock.ts";
import type { Libc } from "../../../base/libc.ts";

/** Where glibc's own threshold starts. */
export const LEAST_REUSED_BYTES: number = 128 * 2 ** 10;
/** Where it ends, as larger blocks are freed. Runs then reuse their memory without page faults. */
export const MOST_REUSED_BYTES: number = 32 * 2 ** 20;
/** The loads and unloads of this long share one trim. */
export const TRIM_AFTER_US = 200_000;

type Malloc = Pick<Libc, "reuseBlocksBelow" | "trimHeap">;

/**
 * Has malloc give back what loads and unloads free. They run on any thread of the pool, and glibc gives each
 * thread a heap whose free end no trim reaches. Left alone, every heap comes to keep as much as a load needs.
 */
export class NativeHeap implements Disposable {
  readonly #clock: Clock;
  readonly #malloc: () => Malloc | undefined;
  #returning = 0;
  #trim: Timer | undefined;

  constructor(clock: Clock, malloc: () => Malloc | undefined) {
    this.#clock = clock;
    this.#malloc = malloc;
  }

  /** Until the result is disposed, freed memory is not kept for reuse. A trim follows, for the gaps. */
  returnFreed(): Disposable {
    if (this.#returning++ === 0) this.#malloc()?.reuseBlocksBelow(LEAST_REUSED_BYTES);
    return { [Symbol.dispose]: () => this.#returned() };
  }

  [Symbol.dispose](): void {
    this.#trim?.cancel();
  }

  #returned(): void {
    if (--this.#returning === 0) this.#malloc()?.reuseBlocksBelow(MOST_REUSED_BYTES);
    this.#trim ??= this.#clock.after(TRIM_AFTER_US, () => {
      this.#trim = undefined;
      this.#malloc()?.trimHeap();
    });
  }
}
