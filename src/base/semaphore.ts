import { Deferred } from "./deferred.ts";
import { Queue } from "./queue.ts";
import { once } from "./scope.ts";

/** Lets a number of jobs run at a time, in order of arrival. */
export class Semaphore {
  readonly #waiting = new Queue<Deferred>();
  #places: number;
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
      this.#running -= 1;
      this.#admit();
    }
  }

  /** Adds a place until the result is disposed. */
  widen(): Disposable {
    this.#places += 1;
    this.#admit();
    return once(() => {
      this.#places -= 1;
    });
  }

  #admit(): void {
    const next = this.#running < this.#places ? this.#waiting.shift() : undefined;
    if (!next) return;
    this.#running += 1;
    next.resolve();
  }
}
