import { Deferred } from "./deferred.ts";

class Lease implements Disposable {
  #giveBack: (() => void) | undefined;

  constructor(giveBack: () => void) {
    this.#giveBack = giveBack;
  }

  [Symbol.dispose](): void {
    const giveBack = this.#giveBack;
    this.#giveBack = undefined; // A second release is harmless.
    giveBack?.();
  }
}

/** Counts the borrowers of something. Giving a lease back never starts teardown; it lets the owner go on. */
export class Leases {
  #count = 0;
  #returned: Deferred | undefined;

  get count(): number {
    return this.#count;
  }

  take(): Disposable {
    this.#count += 1;
    return new Lease(this.#giveBack);
  }

  /** Resolves once no lease is out. The owner must first have stopped lending to newcomers. */
  async drained(): Promise<void> {
    while (this.#count > 0) {
      this.#returned ??= new Deferred();
      await this.#returned.promise;
    }
  }

  readonly #giveBack = (): void => {
    this.#count -= 1;
    if (this.#count > 0 || !this.#returned) return;
    this.#returned.resolve();
    this.#returned = undefined;
  };
}

/** Lets several readers keep one leased thing: it goes back when the last of them has let go. */
export class SharedLease {
  readonly #lease: Disposable;
  #holders = 0;

  constructor(lease: Disposable) {
    this.#lease = lease;
  }

  /** Take every share that overlaps another before that other is released. */
  share(): Disposable {
    this.#holders += 1;
    return new Lease(() => {
      this.#holders -= 1;
      if (this.#holders === 0) this.#lease[Symbol.dispose]();
    });
  }
}
