/** One resource, on one device or on all. */
export class ResourcePool {
  /** Held by running executions. */
  used = 0;
  /** The part of `used` whose holders wait for another model. */
  lent = 0;
  readonly global: boolean;
  readonly #fixedSupply: number | undefined;
  readonly #demands: number[] = [];
  #largestDemand = 0;

  constructor(global: boolean, fixedSupply: number | undefined) {
    this.global = global;
    this.#fixedSupply = fixedSupply;
  }

  /** Without a flag, the supply is the largest single demand. */
  get free(): number {
    return (this.#fixedSupply ?? this.#largestDemand) - this.used;
  }

  get isWanted(): boolean {
    return this.#demands.length > 0;
  }

  addDemand(count: number): void {
    this.#demands.push(count);
    this.#largestDemand = Math.max(this.#largestDemand, count);
  }

  removeDemand(count: number): void {
    this.#demands.splice(this.#demands.indexOf(count), 1);
    this.#largestDemand = Math.max(0, ...this.#demands);
  }
}
