import { type Clock, US_PER_SECOND } from "../../base/clock.ts";
import { EnsembleRunner } from "../../model/ensemble.ts";
import type { Generation } from "../../model/generation.ts";
import { InstancePool } from "../../model/instances/pool.ts";
import type { LifecycleParts } from "../parts.ts";
import { processMemory } from "./process-memory.ts";

/** Measuring walks a process's page tables, which takes a while for a large model. */
const MEASURE_EVERY_US = 5 * US_PER_SECOND;
/** Each worker that comes or goes changes the others' shares of the pages that they have in common. */
const AFTER_LOAD_EVERY_US = US_PER_SECOND;
const REMEMBERED_MODELS = 16_384;

/** How much memory models take, and took when they were last loaded. */
export class Footprints {
  readonly #clock: Clock;
  readonly #memoryOf: (pid: number) => Promise<number>;
  readonly #measured = new WeakMap<Generation, number>();
  /** An ensemble's is that of its steps. Oldest first. */
  readonly #remembered = new Map<string, number>();
  /** Of the models that served at the latest measurement, without ensembles. */
  #averageBytes: number;
  #allMeasuredUs = 0;

  constructor({ clock, memoryOf = processMemory }: LifecycleParts, firstGuessBytes: number) {
    this.#clock = clock;
    this.#memoryOf = memoryOf;
    this.#averageBytes = firstGuessBytes;
  }

  /** Of its share of its workers. */
  of(generation: Generation): number {
    if (generation.runner instanceof EnsembleRunner) return 0;
    return this.#measured.get(generation) ?? this.expected(generation.name);
  }

  /** A model that has never been loaded is taken to be like the others. */
  expected(name: string): number {
    return this.#remembered.get(name) ?? this.#averageBytes;
  }

  /** Measures those that are new, and the rest if it is time. */
  async measure(serving: readonly Generation[], retiring: readonly Generation[]): Promise<void> {
    const fresh = serving.filter((generation) => !this.#measured.has(generation));
    const nowUs = this.#clock.nowUs();
    const all = nowUs - this.#allMeasuredUs >= (fresh.length > 0 ? AFTER_LOAD_EVERY_US : MEASURE_EVERY_US);
    if (all) this.#allMeasuredUs = nowUs;
    // A model that joins a worker changes the shares of those that are in it.
    const joined = new Set(fresh.flatMap(instancesOf).map(({ pid }) => pid));
    const isDue = (generation: Generation): boolean =>
      all || fresh.includes(generation) || instancesOf(generation).some(({ pid }) => pid && joined.has(pid));
    const due = all || fresh.length > 0 ? [...serving, ...retiring].filter(isDue) : [];
    const byPid = new Map<number | undefined, number>();
    for (const generation of due) {
      const sizes: number[] = [];
      for (const { pid, memoryShare } of instancesOf(generation)) {
        if (pid !== undefined && !byPid.has(pid)) byPid.set(pid, await this.#memoryOf(pid));
        sizes.push((byPid.get(pid) ?? 0) * memoryShare);
      }
      const bytes = sizes.reduce((sum, size) => sum + size, 0);
      // The replacement of a dead worker needs its room, most of all if it was killed for lack of memory.
      const isHealing = sizes.includes(0) && serving.includes(generation);
      this.#measured.set(generation, isHealing ? Math.max(bytes, this.of(generation)) : bytes);
    }
    if (due.length === 0) return;
    const sizes = serving.map((generation) => this.#measured.get(generation) ?? 0).filter(Boolean);
    if (sizes.length > 0) this.#averageBytes = sizes.reduce((sum, bytes) => sum + bytes) / sizes.length;
    const totals = new Map<string, number>();
    for (const generation of serving)
      totals.set(generation.name, (totals.get(generation.name) ?? 0) + this.#withSteps(generation));
    for (const [name, bytes] of totals) if (bytes > 0) this.#remember(name, bytes);
  }

  #withSteps(generation: Generation): number {
    const { runner } = generation;
    if (!(runner instanceof EnsembleRunner)) return this.#measured.get(generation) ?? 0;
    return runner.members.reduce((sum, member) => sum + this.#withSteps(member), 0);
  }

  #remember(name: string, bytes: number): void {
    this.#remembered.delete(name);
    this.#remembered.set(name, bytes);
    if (this.#remembered.size > REMEMBERED_MODELS)
      this.#remembered.delete(this.#remembered.keys().next().value as string);
  }
}

function instancesOf({ runner }: Generation): ReturnType<InstancePool["instances"]> {
  return runner instanceof InstancePool ? runner.instances() : [];
}
