import { once } from "../base/scope.ts";
import type { ResourcePool } from "./resource-pool.ts";

/** The instance behind an entry. */
export interface Claimant {
  /** Whether it would start a batch now if it had its resources. */
  hasWork(): boolean;
  /** Whether another model waits for this one. It may then use what callers have lent. */
  servesCaller(): boolean;
  /** It has its resources, and starts a batch. Comes only right after `hasWork` said so. */
  granted(): void;
}

export interface Need {
  readonly pool: ResourcePool;
  readonly count: number;
}

export interface EntryOwner {
  /** The instance may have work, or the resources have changed. */
  review(entry: LimiterEntry): void;
  leave(entry: LimiterEntry): void;
  /** Whether an instance waits for this resource. */
  isShortOf(pool: ResourcePool): boolean;
}

/** An instance's entry in the rate limiter. It must outlive the instance's process. */
export class LimiterEntry implements Disposable {
  readonly claimant: Claimant;
  readonly needs: readonly Need[];
  /** Grows by the priority with each grant; the lowest goes first. */
  turn = 0;
  /** What it has been short of since its last grant. Those behind it leave these alone, or it would starve. */
  readonly reserved = new Set<ResourcePool>();
  readonly #priority: number;
  readonly #owner: EntryOwner;
  /** The open loans of the execution that holds the resources, if one does. */
  #hold: { loans: number } | undefined;
  #left = false;

  constructor(claimant: Claimant, needs: readonly Need[], priority: number, owner: EntryOwner) {
    this.claimant = claimant;
    this.needs = needs;
    this.#priority = priority;
    this.#owner = owner;
  }

  get isHolding(): boolean {
    return this.#hold !== undefined;
  }

  /** Whether another instance waits for a resource that this one uses. */
  get isContended(): boolean {
    return this.needs.some(({ pool }) => this.#owner.isShortOf(pool));
  }

  /** Asks for the resources. The grant may come before this returns. */
  request(): void {
    if (this.#left) throw new Error("an instance used its rate-limiter entry after the entry had gone");
    this.#owner.review(this);
  }

  /** For the limiter: takes all the resources at once. */
  take(): void {
    for (const { pool, count } of this.needs) pool.used += count;
    this.#hold = { loans: 0 };
    this.turn += this.#priority;
    this.reserved.clear();
  }

  /** `execute` has returned, or its worker has died. */
  release(): void {
    this.#giveBack();
    this.request();
  }

  /** The running execution waits for another model until the result is disposed. */
  lend(): Disposable {
    const hold = this.#hold;
    if (hold && hold.loans++ === 0) {
      this.#addLent(1);
      this.#owner.review(this);
    }
    return once(() => {
      if (hold && hold === this.#hold && --hold.loans === 0) this.#addLent(-1);
    });
  }

  [Symbol.dispose](): void {
    if (this.#left) return;
    this.#left = true;
    this.#giveBack();
    this.#owner.leave(this);
  }

  #giveBack(): void {
    if (!this.#hold) return;
    if (this.#hold.loans > 0) this.#addLent(-1);
    for (const { pool, count } of this.needs) pool.used -= count;
    this.#hold = undefined;
  }

  #addLent(sign: 1 | -1): void {
    for (const { pool, count } of this.needs) pool.lent += sign * count;
  }
}
