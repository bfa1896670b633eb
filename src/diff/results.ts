import { createHistogram, type RecordableHistogram } from "node:perf_hooks";
import type { Move } from "../compare/measures.ts";
import { Tally } from "../compare/tally.ts";
import type { ToleranceOf } from "../compare/tolerance.ts";
import type { Answer } from "../remote/remote-server.ts";
import { errorIn, type Verdict } from "./judge.ts";
import type { Numbered } from "./runs.ts";

/** Why a request was not compared. */
export const SKIPS = {
  cancelled: "its client left before any answer",
  turned_away: "it was turned away when recorded, for load or for its key",
  broken_sequence: "an earlier step of its sequence is missing, was cut off or got no answer",
  refused: "the server turned it away",
  needs_grpc: "a decoupled model answers only over gRPC",
} as const;

export type Skip = keyof typeof SKIPS;

const WORST_CASES = 5;

export interface Case {
  readonly number: number;
  readonly id: string;
  readonly step: number | undefined;
  /** Undefined if it is about the answer as a whole. */
  readonly output: string | undefined;
  readonly what: string;
  readonly detail: string | undefined;
  readonly move: Move | undefined;
  readonly distance: number;
}

/** Of the requests that succeeded and ran to their end both times, in microseconds. */
export type Latencies = Readonly<Record<"recorded" | "replayed", RecordableHistogram>>;

/** What the replay found for one model. Its size does not grow with the number of requests. */
export class ModelResult {
  readonly name: string;
  readonly tally: Tally;
  readonly skipped = new Map<Skip, number>();
  /** By `Mismatch.what`. */
  readonly mismatches = new Map<string, number>();
  readonly versions = { recorded: new Set<string>(), replayed: new Set<string>() };
  /** In the replay's answers, and in no recorded answer to the same request. */
  readonly newOutputs = new Set<string>();
  /** Worst first. */
  worst: Case[] = [];
  latencies: Latencies | undefined;
  compared = 0;
  differing = 0;
  /** Of those compared, how many failed alike both times. */
  sameErrors = 0;
  /** Streams that were compared as far as they had been recorded. */
  partialStreams = 0;
  cutSequences = 0;
  hasSequenceDifference = false;
  /** The server's words when it first turned a request away. */
  refusal: string | undefined;

  constructor(name: string, toleranceOf: ToleranceOf) {
    this.name = name;
    this.tally = new Tally(toleranceOf);
  }

  get isDifferent(): boolean {
    return this.differing > 0 || this.tally.shortfall !== undefined;
  }

  skip(why: Skip, count = 1): void {
    if (count > 0) this.skipped.set(why, (this.skipped.get(why) ?? 0) + count);
  }

  /** `answer` is undefined if none came in time. */
  add(
    { number, record }: Numbered,
    { comparison, mismatch }: Verdict,
    answer: Answer | undefined,
    isPartial: boolean,
  ): void {
    const place = { number, id: record.request.id, step: record.sequence?.step };
    const cases: Case[] = [];
    if (mismatch) {
      this.mismatches.set(mismatch.what, (this.mismatches.get(mismatch.what) ?? 0) + 1);
      cases.push({
        ...place,
        ...mismatch,
        output: undefined,
        move: undefined,
        distance: Number.POSITIVE_INFINITY,
      });
    }
    for (const [output, { difference, worst }] of comparison)
      if (difference) cases.push({ ...place, ...difference, output, detail: undefined, move: worst });
    this.tally.add(comparison);
    this.compared += 1;
    if (isPartial) this.partialStreams += 1;
    if (cases.length > 0) {
      this.differing += 1;
      this.hasSequenceDifference ||= record.sequence !== undefined && !mismatch;
      this.worst = [...this.worst, ...cases]
        .sort((a, b) => b.distance - a.distance || a.number - b.number)
        .slice(0, WORST_CASES);
    }
    if (!answer) return;
    if (errorIn(answer.responses) && !mismatch && comparison.size === 0) this.sameErrors += 1;
    if (errorIn(answer.responses) || errorIn(record.responses)) return;
    if (record.answeredVersion) this.versions.recorded.add(record.answeredVersion);
    if (answer.version) this.versions.replayed.add(answer.version);
    for (const { outputs } of answer.responses)
      for (const { name } of outputs) if (!comparison.has(name)) this.newOutputs.add(name);
    if (isPartial) return;
    this.latencies ??= { recorded: createHistogram(), replayed: createHistogram() };
    this.latencies.recorded.record(wholeUs(record.durationUs));
    this.latencies.replayed.record(wholeUs(answer.durationUs));
  }
}

function wholeUs(durationUs: number): number {
  return Math.min(Math.max(1, Math.round(durationUs)), Number.MAX_SAFE_INTEGER);
}
