import { type Timer, US_PER_SECOND } from "../../base/clock.ts";
import { Deferred } from "../../base/deferred.ts";
import { quote, type StatusError, unavailable } from "../../base/status.ts";
import { stepModels } from "../../config/tensor-specs.ts";
import { EnsembleRunner } from "../../model/ensemble.ts";
import type { Generation } from "../../model/generation.ts";
import type { Catalog } from "../catalog.ts";
import type { ModelControl } from "../control.ts";
import type { ModelEntry } from "../entry.ts";
import type { LifecycleOptions, LifecycleParts } from "../parts.ts";
import { Footprints } from "./footprints.ts";

/** Room in the memory budget for one load. The model is not evicted until this is disposed. */
export interface Reservation extends Disposable {
  /** False if it was withdrawn. Rejects if no room can be made. */
  readonly granted: Promise<boolean>;
  /** Nobody waits any more, so no model is evicted for it. A reservation that has been granted stays. */
  withdraw(): void;
  /** A model waits for this load, and keeps its own memory meanwhile. So the load goes ahead without room. */
  markUrgent(): void;
}

interface ReservationState {
  readonly name: string;
  readonly sinceUs: number;
  readonly decided: Deferred<boolean>;
  urgent: boolean;
  isGranted: boolean;
}

const LOOK_EVERY_US = US_PER_SECOND;
/** Nothing tells the evictor when a request ends, which keeps it out of every request's path. */
const LOOK_FOR_ROOM_EVERY_US = US_PER_SECOND / 20;
const ROOM_WAIT_SECS = 20;
const MIB = 2 ** 20;

/** Unloads idle models: those that have been idle too long, and the least recently used when memory is short. */
export class Evictor implements Disposable {
  readonly #catalog: Catalog;
  readonly #control: ModelControl;
  readonly #parts: LifecycleParts;
  readonly #budgetBytes: number | undefined;
  readonly #idleSecs: number | undefined;
  readonly #loadConcurrency: number;
  readonly #footprints: Footprints;
  /** Oldest first. */
  readonly #reservations = new Set<ReservationState>();
  #timer: Timer | undefined;
  #reviewing = false;
  #reviewAgain = false;
  #stopped = false;
  #warned = false;
  /** When a load or an eviction was last seen under way. */
  #progressUs = 0;

  constructor(catalog: Catalog, control: ModelControl, parts: LifecycleParts, options: LifecycleOptions) {
    this.#catalog = catalog;
    this.#control = control;
    this.#parts = parts;
    this.#budgetBytes = options.memoryBudgetBytes;
    this.#idleSecs = options.modelIdleSecs;
    this.#loadConcurrency = options.loadConcurrency;
    this.#footprints = new Footprints(parts, (options.memoryBudgetBytes ?? 0) / options.loadConcurrency);
  }

  reserve(name: string): Reservation {
    const sinceUs = this.#parts.clock.nowUs();
    const reservation = { name, sinceUs, decided: new Deferred<boolean>(), urgent: false, isGranted: false };
    this.#reservations.add(reservation);
    if (this.#budgetBytes === undefined || this.#stopped) grant(reservation);
    else this.review();
    return {
      granted: reservation.decided.promise,
      withdraw: () => {
        if (!reservation.isGranted && this.#reservations.delete(reservation))
          reservation.decided.resolve(false);
      },
      markUrgent: () => {
        reservation.urgent = true;
        if (!reservation.isGranted) this.review();
      },
      [Symbol.dispose]: () => {
        this.#reservations.delete(reservation);
        this.review();
      },
    };
  }

  /** Looks at the models soon, and from then on regularly. */
  review(): void {
    if (this.#budgetBytes === undefined && this.#idleSecs === undefined) return;
    this.#reviewAgain = true;
    if (!this.#reviewing) void this.#review();
  }

  /** Whoever still waits for room goes on, and finds that no load may begin. */
  [Symbol.dispose](): void {
    this.#stopped = true;
    this.#timer?.cancel();
    for (const reservation of this.#reservations) grant(reservation);
  }

  async #review(): Promise<void> {
    this.#reviewing = true;
    this.#timer?.cancel();
    while (this.#reviewAgain && !this.#stopped) {
      this.#reviewAgain = false;
      await (this.#budgetBytes !== undefined && this.#footprints.measure(this.#serving(), this.#retiring()));
      if (this.#stopped) break;
      // One synchronous step from here, so that what is found idle is idle when it leaves the catalog.
      if (this.#idleSecs !== undefined) this.#evictIdle(this.#idleSecs);
      if (this.#budgetBytes !== undefined) this.#keepBudget(this.#budgetBytes);
    }
    this.#reviewing = false;
    if (this.#stopped) return;
    const delayUs = this.#waiting().length > 0 ? LOOK_FOR_ROOM_EVERY_US : LOOK_EVERY_US;
    this.#timer = this.#parts.clock.after(delayUs, () => this.review());
  }

  #evictIdle(idleSecs: number): void {
    const beforeUs = this.#parts.clock.nowUs() - idleSecs * US_PER_SECOND;
    for (const entry of this.#catalog.all()) {
      if (lastUseOf(entry) <= beforeUs && this.#isEvictable(entry))
        this.#evict(entry, `unloaded after ${idleSecs} s without a request`);
    }
  }

  #keepBudget(budgetBytes: number): void {
    for (const reservation of this.#waiting())
      if (reservation.urgent || this.#catalog.serves(reservation.name)) grant(reservation);
    for (const reservation of this.#waiting()) {
      // Room for a load that cannot begin yet would cost a model that may be needed before then.
      if (this.#reservations.size - this.#waiting().length >= this.#loadConcurrency) {
        this.#progressUs = this.#parts.clock.nowUs();
        break;
      }
      const roomBytes = budgetBytes - this.#footprints.expected(reservation.name);
      this.#evictDownTo(roomBytes);
      if (this.#takenBytes() > roomBytes && this.#mayGainRoom()) {
        this.#refuseOverdue(budgetBytes);
        return;
      }
      grant(reservation);
    }
    // The latest model stays even if it is too large, or each of its requests would load it again.
    const loading = this.#reservations.size > 0;
    const latest = loading ? undefined : this.#byLastUse().at(-1);
    this.#evictDownTo(budgetBytes, latest && lastUseOf(latest));
    if (!loading) this.#warnIfOver(budgetBytes);
  }

  #evictDownTo(bytes: number, sparedFromUs = Number.POSITIVE_INFINITY): void {
    let excess = this.#takenBytes() - this.#bytesOf(this.#leaving()) - bytes;
    // An ensemble frees nothing itself. Once it has gone, its steps may be the oldest.
    if (excess <= 0 || this.#leaving().some(isEnsemble)) return;
    for (const entry of this.#byLastUse()) {
      if (lastUseOf(entry) >= sparedFromUs || !this.#isEvictable(entry)) continue;
      const generations = servingOf(entry);
      excess -= this.#bytesOf(generations);
      this.#evict(entry, "unloaded to stay within --memory-budget");
      if (excess <= 0 || generations.some(isEnsemble)) return;
    }
  }

  #evict(entry: ModelEntry, reason: string): void {
    this.#parts.log.info(`model ${quote(entry.name)} is ${reason}`);
    this.#control.evict(entry, reason);
    void Promise.all(entry.retiring.values()).then(() => this.review());
  }

  #isEvictable(entry: ModelEntry): boolean {
    return (
      entry.serving.size > 0 &&
      !isKept(entry) &&
      servingOf(entry).every(({ borrowers }) => borrowers.all.count === 0) &&
      !this.#control.isWanted(entry) &&
      ![...this.#reservations].some(({ name }) => name === entry.name)
    );
  }

  /** False if waiting cannot help. */
  #mayGainRoom(): boolean {
    if (this.#leaving().length > 0 || [...this.#reservations].some(({ isGranted }) => isGranted)) {
      this.#progressUs = this.#parts.clock.nowUs();
      return true;
    }
    const kept = new Set(this.#byLastUse().filter(isKept));
    for (const { definition } of kept) {
      for (const name of definition ? stepModels(definition.config) : [])
        for (const step of this.#catalog.named(name)) kept.add(step);
    }
    return this.#retiring().length > 0 || this.#byLastUse().some((entry) => !kept.has(entry));
  }

  #refuseOverdue(budgetBytes: number): void {
    const beforeUs = this.#parts.clock.nowUs() - ROOM_WAIT_SECS * US_PER_SECOND;
    for (const reservation of this.#waiting()) {
      if (Math.max(reservation.sinceUs, this.#progressUs) > beforeUs) return;
      const refusal = noRoom(reservation.name, budgetBytes);
      this.#parts.log.warn(refusal.message);
      this.#reservations.delete(reservation);
      reservation.decided.reject(refusal);
    }
  }

  #warnIfOver(budgetBytes: number): void {
    const usedBytes = this.#bytesOf(this.#serving());
    const isOver = usedBytes > budgetBytes && this.#leaving().length === 0;
    if (isOver && !this.#warned) {
      this.#parts.log.warn(
        `the models take ${mebibytes(usedBytes)}, and none of them can be unloaded now. ` +
          `Raise --memory-budget (${mebibytes(budgetBytes)}) if this lasts.`,
      );
    }
    this.#warned = isOver || (this.#warned && usedBytes > budgetBytes);
  }

  /** By the workers that there are, and by the loads that have been let in. */
  #takenBytes(): number {
    let bytes = this.#bytesOf(this.#serving()) + this.#bytesOf(this.#retiring());
    for (const { name, isGranted } of this.#reservations) {
      if (isGranted && !this.#catalog.serves(name)) bytes += this.#footprints.expected(name);
    }
    return bytes;
  }

  #bytesOf(generations: readonly Generation[]): number {
    return generations.reduce((sum, generation) => sum + this.#footprints.of(generation), 0);
  }

  #waiting(): ReservationState[] {
    return [...this.#reservations].filter(({ isGranted }) => !isGranted);
  }

  /** The models that serve, least recently used first. */
  #byLastUse(): ModelEntry[] {
    const serving = this.#catalog.all().filter(({ latest }) => latest);
    return serving.sort((a, b) => lastUseOf(a) - lastUseOf(b));
  }

  #serving(): Generation[] {
    return this.#catalog.all().flatMap(servingOf);
  }

  #retiring(): Generation[] {
    return this.#catalog.all().flatMap(({ retiring }) => [...retiring.keys()]);
  }

  /** Those whose teardown waits for nobody. */
  #leaving(): Generation[] {
    return this.#retiring().filter(({ borrowers }) => borrowers.all.count === 0);
  }
}

function grant(reservation: ReservationState): void {
  reservation.isGranted = true;
  reservation.decided.resolve(true);
}

/** Named at start, or not to be had again: it came with a request, or the files in its place do not load. */
function isKept({ isRequired, isOverridden, failure }: ModelEntry): boolean {
  return isRequired || isOverridden || failure !== undefined;
}

function servingOf({ serving }: ModelEntry): Generation[] {
  return Array.from(serving.values(), ({ generation }) => generation);
}

function isEnsemble({ runner }: Generation): boolean {
  return runner instanceof EnsembleRunner;
}

function lastUseOf(entry: ModelEntry): number {
  return Math.max(...servingOf(entry).map(({ borrowers }) => borrowers.lastUseUs));
}

function noRoom(name: string, budgetBytes: number): StatusError {
  return unavailable(
    `there is no room for model ${quote(name)}: the models that fill --memory-budget (${mebibytes(budgetBytes)}) ` +
      `have been in use for ${ROOM_WAIT_SECS} s. Retry later, or raise the budget.`,
  );
}

function mebibytes(bytes: number): string {
  return `${Math.round(bytes / MIB)} MiB`;
}
