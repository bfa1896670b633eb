import { Deferred } from "../base/deferred.ts";
import { Queue } from "../base/queue.ts";
import { quote, unavailable } from "../base/status.ts";

/** Lets a number of jobs run at a time, in order of arrival. */
export class Semaphore {
  readonly #waiting = new Queue<Deferred>();
  readonly #places: number;
  #running = 0;

  constructor(places: number) {
    this.#places = places;
  }

  /** Jobs that run or wait. */
  get size(): number {
    return this.#running + this.#waiting.size;
  }

  async run<T>(job: () => Promise<T>): Promise<T> {
    if (this.#running < this.#places) this.#running += 1;
    else await this.#waiting.push(new Deferred()).item.promise;
    try {
      return await job();
    } finally {
      const next = this.#waiting.shift();
      if (next) next.resolve();
      else this.#running -= 1;
    }
  }
}

const MAX_WAITING = 64;

/** Loads and unloads of one name take turns. No turn waits for another name's, so none can deadlock. */
export class Turns {
  readonly #lines = new Map<string, Semaphore>();

  isBusy(name: string): boolean {
    return this.#lines.has(name);
  }

  async take<T>(name: string, job: () => Promise<T>): Promise<T> {
    const line = this.#lines.get(name) ?? new Semaphore(1);
    if (line.size > MAX_WAITING) {
      throw unavailable(
        `${MAX_WAITING} loads and unloads of model ${quote(name)} are waiting already. Retry later.`,
      );
    }
    this.#lines.set(name, line);
    try {
      return await line.run(job);
    } finally {
      if (line.size === 0 && this.#lines.get(name) === line) this.#lines.delete(name);
    }
  }
}
