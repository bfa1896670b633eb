import type { Candidate } from "./settings.ts";

/** A short spell of load. */
export interface Run {
  /** Requests a second. */
  readonly rate: number;
  readonly latenciesMs: readonly number[];
  /** The error of a request, if any failed. */
  readonly failure?: string | undefined;
}

/** How a candidate's answers compare with those of the present configuration. */
export interface Accuracy {
  readonly passes: boolean;
  readonly summary: string;
  readonly requests: number;
  readonly outputs: readonly {
    readonly name: string;
    readonly maxDistance: number;
    readonly meanCosine: number | null;
    readonly minCosine: number | null;
    readonly topClassShare: number | null;
  }[];
}

/** Says why a candidate cannot be used. */
export class Rejection extends Error {}

export class OutOfTime extends Error {}

/** Where candidates are tried. It holds two at a time. Each method may reject with `OutOfTime`. */
export interface Bench {
  /** About how long a run lasts. */
  readonly runSecs: number;
  /** How many GPUs each have a candidate's instances. At least 1. */
  readonly devices: number;
  /** How much of the budget is spent. */
  nowSecs(): number;
  /** Makes room by dropping any candidate but `keep`. Rejects with a `Rejection`. */
  load(candidate: Candidate, keep: Candidate): Promise<void>;
  /** Runs of one `round` send the same requests. */
  run(candidate: Candidate, clients: number, round: number): Promise<Run>;
  /** A quick check sends a few requests under load. A full one sends all, both alone and under load. */
  check(candidate: Candidate, depth: "quick" | "full"): Promise<Accuracy>;
  memoryBytes(candidate: Candidate): Promise<number | undefined>;
}

export interface Goal {
  /** Infinity if there is no target. */
  readonly p99Ms: number;
  readonly maxClients: number;
}
