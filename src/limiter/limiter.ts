import { invalid, quote } from "../base/status.ts";
import type { InstancePlan } from "../config/instances.ts";
import { type Claimant, type Need, Seat, type SeatOwner } from "./seat.ts";
import { Stock } from "./stock.ts";

export interface ResourceSupply {
  readonly name: string;
  readonly count: number;
  /** Undefined for every device. */
  readonly device: number | undefined;
}

export type Demand = Pick<InstancePlan, "resources" | "deviceId" | "priority">;

const EVERY_DEVICE = -1;

/** Lets an instance run only while all the resources that it names are free. */
export class RateLimiter {
  readonly #supplies: readonly ResourceSupply[];
  /** By name, then by device. */
  readonly #stocks = new Map<string, Map<number, Stock>>();
  readonly #waiting = new Set<Seat>();
  readonly #owner: SeatOwner = {
    review: (seat) => this.#review(seat),
    leave: (seat) => this.#leave(seat),
  };
  /** The turn of the latest grant. A seat that has been idle resumes here, not where it stopped. */
  #turn = 0;
  #granting = false;
  #changed = false;

  constructor(supplies: readonly ResourceSupply[]) {
    this.#supplies = supplies;
  }

  /** Whether no seat is left. */
  get isEmpty(): boolean {
    return this.#stocks.size === 0 && this.#waiting.size === 0;
  }

  /** Undefined for an instance that needs nothing. Throws if its demand could never be met. */
  join(demand: Demand, claimant: Claimant): Seat | undefined {
    if (demand.resources.length === 0) return undefined;
    this.#check(demand);
    const needs = demand.resources.map(({ name, count, global }): Need => {
      const stock = this.#stockOf(name, global ? EVERY_DEVICE : demand.deviceId);
      stock.addDemand(count);
      return { stock, count };
    });
    this.#grant(); // The supply may have grown.
    return new Seat(claimant, needs, demand.priority, this.#owner);
  }

  #check({ resources, deviceId }: Demand): void {
    for (const [index, { name, count, global }] of resources.entries()) {
      if (resources.findIndex((other) => other.name === name) < index) {
        throw invalid(`an instance group lists the resource ${quote(name)} twice. Keep one entry.`);
      }
      const [known] = this.#stocks.get(name)?.values() ?? [];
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

  #stockOf(name: string, device: number): Stock {
    const byDevice = this.#stocks.get(name) ?? new Map<number, Stock>();
    const stock = byDevice.get(device) ?? new Stock(device === EVERY_DEVICE, this.#fixedSupply(name, device));
    this.#stocks.set(name, byDevice.set(device, stock));
    return stock;
  }

  #review(seat: Seat): void {
    if (!seat.isHolding && !this.#waiting.has(seat)) {
      seat.turn = Math.max(seat.turn, this.#turn);
      this.#waiting.add(seat);
    }
    this.#grant();
  }

  #leave(seat: Seat): void {
    this.#waiting.delete(seat);
    for (const { stock, count } of seat.needs) stock.removeDemand(count);
    for (const [name, byDevice] of this.#stocks) {
      for (const [device, stock] of byDevice) if (!stock.isWanted) byDevice.delete(device);
      if (byDevice.size === 0) this.#stocks.delete(name);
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
    const reserved = new Set<Stock>();
    for (const seat of [...this.#waiting].sort((a, b) => a.turn - b.turn)) {
      if (!this.#waiting.has(seat)) continue;
      if (!seat.claimant.hasWork()) {
        this.#waiting.delete(seat);
        seat.reserved.clear();
        continue;
      }
      // A caller may hold what those ahead wait for, so its callee must not wait behind them.
      const borrows = seat.claimant.servesCaller();
      const short = seat.needs.filter(({ stock, count }) =>
        borrows ? stock.free + stock.lent < count : stock.free < count || reserved.has(stock),
      );
      for (const { stock } of short) seat.reserved.add(stock);
      if (short.length > 0) {
        for (const stock of seat.reserved) reserved.add(stock);
        continue;
      }
      this.#waiting.delete(seat);
      this.#turn = Math.max(this.#turn, seat.turn);
      seat.take();
      seat.claimant.granted();
    }
  }
}
