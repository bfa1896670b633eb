import { Deferred } from "./deferred.ts";

type Release = () => void | Promise<void>;

/**
 * Owns resources and releases them in reverse order. Unlike `AsyncDisposableStack`, which Node.js 20
 * lacks, a second disposal waits for the first.
 */
export class Scope implements AsyncDisposable {
  #releases: Release[] = [];
  #closed: Promise<void> | undefined;

  use<T extends Disposable | AsyncDisposable>(resource: T): T {
    this.defer(() =>
      Symbol.asyncDispose in resource ? resource[Symbol.asyncDispose]() : resource[Symbol.dispose](),
    );
    return resource;
  }

  defer(release: () => void | PromiseLike<void>): void {
    if (this.#closed) throw new Error("a resource was given to a scope that has closed");
    this.#releases.push(async () => await release());
  }

  /** Hands everything to a new owner, so that `await using` unwinds only a start that failed. */
  move(): Scope {
    const owner = new Scope();
    owner.#releases = this.#releases;
    this.#releases = [];
    return owner;
  }

  [Symbol.asyncDispose](): Promise<void> {
    if (!this.#closed) {
      // Set before the first release runs, which may dispose the scope again.
      const closed = new Deferred();
      this.#closed = closed.promise;
      closed.resolve(this.#releaseAll());
    }
    return this.#closed;
  }

  /** A release that fails does not stop the rest; the first failure is thrown at the end. */
  async #releaseAll(): Promise<void> {
    const failures: unknown[] = [];
    for (let release = this.#releases.pop(); release; release = this.#releases.pop()) {
      try {
        await release();
      } catch (failure) {
        failures.push(failure);
      }
    }
    if (failures.length > 0) throw failures[0];
  }
}

/** A disposable that runs `release` the first time only. */
export function once(release: () => void): Disposable {
  let released = false;
  return {
    [Symbol.dispose]: () => {
      if (released) return;
      released = true;
      release();
    },
  };
}
