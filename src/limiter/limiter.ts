import { invalid, quote } from "../base/status.ts";
import type { InstancePlan } from "../config/instances.ts";
import { type Claimant, type EntryOwner, LimiterEntry, type Need } from "./entry.ts";
import { ResourcePool } from "./resource-pool.ts";

export interface ResourceSupply {
  readonly name: string;
  readonly count: number;
  /** Undefined for every device. */
  readonly device: number | undefined;
}

export type ResourceRequest = Pick<InstancePlan, "resources" | "deviceId" | "priority">;

const EVERY_DEVICE = -1;

/** Lets an instance run only while all the resources that it names are free. */
export class RateLimiter {
  readonly #supplies: readonly ResourceSupply[];
  /** By name, then by device. */
  readonly #pools = new Map<string, Map<number, ResourcePool>>();
  readonly #waiting = new Set<LimiterEntry>();
  readonly #owner: EntryOwner = {
    review: (entry) => this.#review(entry),
    leave: (entry) => this.#leave(entry),
    isShortOf: (pool) =>
      [...this.#waiting].some((entry) => entry.reserved.has(pool) && entry.claimant.hasWork()),
  };
  /** The turn of the latest grant. An entry that has been idle resumes here, not where it stopped. */
  #turn = 0;
  #granting = false;
  #changed = false;

  constructor(supplies: readonly ResourceSupply[]) {
    this.#supplies = supplies;
  }

  /** Whether no entry is left. */
  get isEmpty(): boolean {
    return this.#pools.size === 0 && this.#waiting.size === 0;
  }

  /** Undefined for an instance that needs nothing. Throws if its demand could never be met. */
  join(demand: ResourceRequest, claimant: Claimant): LimiterEntry | undefined {
    if (demand.resources.length === 0) return undefined;
    this.#check(demand);
    const needs = demand.resources.map(({ name, count, global }): Need => {
      const pool = this.#poolOf(name, global ? EVERY_DEVICE : demand.deviceId);
      pool.addDemand(count);
      return { pool, count };
    });
    this.#grant(); // The supply may have grown.
    return new LimiterEntry(claimant, needs, demand.priority, this.#owner);
  }

  #check({ resources, deviceId }: ResourceRequest): void {
    for (const [index, { name, count, global }] of resources.entries()) {
      if (resources.findIndex((other) => other.name === name) < index) {
        throw invalid(`an instance group lists the resource ${quote(name)} twice. Keep one entry.`);
      }
      const [known] = this.#pools.get(name)?.values() ?? [];
      if (known && known.global !== global) {
        throw invalid(
          `Resource ${quote(name)} is present as both global and device-specific resource in the model ` +
            "configuration. Give it the same 'global' in every model.",
        );
      }
      const supply = this.#fixedSupply(name, global ? EVERY_DEVICE : deviceId);
      if (supply !== undefined && supply < count) {
        throw invalid(
          `Resource count for ${quote(name)} is limited to ${supply} which will prevent scheduling of one or ` +
            `more model instances, the minimum required count is ${count}. Raise --rate-limit-resource.`,
        );
      }
    }
  }

  #fixedSupply(name: string, device: number): number | undefined {
    const named = this.#supplies.filter((supply) => supply.name === name);
    return (named.find((each) => each.device === device) ?? named.find((each) => each.device === undefined))
      ?.count;
  }

  #poolOf(name: string, device: number): ResourcePool {
    const byDevice = this.#pools.get(name) ?? new Map<number, ResourcePool>();
    const pool =
      byDevice.get(device) ?? new ResourcePool(device === EVERY_DEVICE, this.#fixedSupply(name, device));
    this.#pools.set(name, byDevice.set(device, pool));
    return pool;
  }

  #review(entry: LimiterEntry): void {
    if (!entry.isHolding && !this.#waiting.has(entry)) {
      entry.turn = Math.max(entry.turn, this.#turn);
      this.#waiting.add(entry);
    }
    this.#grant();
  }

  #leave(entry: LimiterEntry): void {
    this.#waiting.delete(entry);
    for (const { pool, count } of entry.needs) pool.removeDemand(count);
    for (const [name, byDevice] of this.#pools) {
      for (const [device, pool] of byDevice) if (!pool.isWanted) byDevice.delete(device);
      if (byDevice.size === 0) this.#pools.delete(name);
    }
    this.#grant();
  }

  /** A grant runs other people's code, which may come back here. */
  #grant(): void {
    this.#changed = true;
    if (this.#granting) return;
    this.#granting = true;
    try {
      while (this.#changed) {
        this.#changed = false;
        this.#grantInOrder();
      }
    } finally {
      this.#granting = false;
    }
  }

  #grantInOrder(): void {
    const reserved = new Set<ResourcePool>();
    for (const entry of [...this.#waiting].sort((a, b) => a.turn - b.turn)) {
      if (!this.#waiting.has(entry)) continue;
      if (!entry.claimant.hasWork()) {
        this.#waiting.delete(entry);
        entry.reserved.clear();
        continue;
      }
      // A caller may hold what those ahead wait for, so its callee must not wait behind them.
      const borrows = entry.claimant.servesCaller();
      const short = entry.needs.filter(({ pool, count }) =>
        borrows ? pool.free + pool.lent < count : pool.free < count || reserved.has(pool),
      );
      for (const { pool } of short) entry.reserved.add(pool);
      if (short.length > 0) {
        for (const pool of entry.reserved) reserved.add(pool);
        continue;
      }
      this.#waiting.delete(entry);
      this.#turn = Math.max(this.#turn, entry.turn);
      entry.take();
      entry.claimant.granted();
    }
  }
}
