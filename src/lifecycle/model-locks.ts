import { Semaphore } from "../base/semaphore.ts";
import { quote, StatusError } from "../base/status.ts";

const MAX_WAITING = 64;

/** A load or an unload that was never begun. It says nothing against the model. */
export class LockUnavailable extends StatusError {}

export function tooManyLoads(): LockUnavailable {
  return new LockUnavailable("UNAVAILABLE", "too many loads are waiting already. Retry later.");
}

/**
 * A lock for each name, which its loads and unloads take. A holder waits for another lock only when a model's
 * `initialize` loads or unloads that name, and such a wait is refused if it would deadlock.
 */
export class ModelLocks {
  readonly #locks = new Map<string, Semaphore>();
  readonly #waits = new Set<{ readonly holder: string | undefined; readonly wanted: string }>();

  isBusy(name: string): boolean {
    return this.#locks.has(name);
  }

  /** `chain` are the models whose `initialize` led here. Each holds its own lock. */
  async take<T>(name: string, chain: readonly string[], job: () => Promise<T>): Promise<T> {
    const cycle = this.#pathTo(chain, name);
    if (cycle) {
      throw new LockUnavailable(
        "INVALID_ARG",
        `model ${quote(name)} cannot be loaded or unloaded by its own load: ${[...chain, ...cycle].join(" -> ")}`,
      );
    }
    const lock = this.#locks.get(name) ?? new Semaphore(1);
    if (lock.size > MAX_WAITING) {
      throw new LockUnavailable(
        "UNAVAILABLE",
        `${MAX_WAITING} loads and unloads of model ${quote(name)} are waiting already. Retry later.`,
      );
    }
    this.#locks.set(name, lock);
    const wait = { holder: chain.at(-1), wanted: name };
    if (chain.length > 0) this.#waits.add(wait);
    try {
      return await lock.run(job);
    } finally {
      this.#waits.delete(wait);
      if (lock.size === 0 && this.#locks.get(name) === lock) this.#locks.delete(name);
    }
  }

  /** The names through which `name` waits for one of `goals`, if it does. */
  #pathTo(goals: readonly string[], name: string): string[] | undefined {
    if (goals.includes(name)) return [name];
    const awaited = [...this.#waits].filter(({ holder }) => holder === name).map(({ wanted }) => wanted);
    for (const next of new Set(awaited)) {
      const rest = this.#pathTo(goals, next);
      if (rest) return [name, ...rest];
    }
    return undefined;
  }
}
