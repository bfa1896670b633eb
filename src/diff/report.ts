/** What `despina diff --json` prints, and the text is made from. */
import { quote, shorten } from "../base/status.ts";
import { meanCosineOf, topClassShareOf } from "../compare/measures.ts";
import type { OutputTally } from "../compare/tally.ts";
import type { RemoteServer } from "../remote/remote-server.ts";
import type { Replay } from "./replay.ts";
import type { Case, Latencies, ModelResult, Skip } from "./results.ts";

export interface Report {
  readonly verdict: "same" | "different" | "incomplete";
  readonly server: string;
  readonly protocol: string;
  readonly concurrency: number;
  readonly compared: number;
  readonly differing: number;
  readonly skipped: number;
  /** Why the replay proves less than was asked. Any makes it fail. */
  readonly problems: readonly string[];
  readonly notes: readonly string[];
  readonly models: readonly ModelReport[];
}

export interface ModelReport {
  readonly name: string;
  readonly differs: boolean;
  readonly recorded_versions: readonly string[];
  readonly replayed_versions: readonly string[];
  readonly compared: number;
  readonly differing: number;
  readonly same_errors: number;
  readonly partial_streams: number;
  readonly cut_sequences: number;
  readonly skipped: Readonly<Partial<Record<Skip, number>>>;
  readonly mismatches: Readonly<Record<string, number>>;
  readonly outputs: readonly OutputReport[];
  readonly new_outputs: readonly string[];
  readonly worst: readonly CaseReport[];
  readonly latency_ms: Readonly<
    Record<keyof Latencies, { readonly p50: number; readonly p99: number }>
  > | null;
}

export interface OutputReport {
  readonly name: string;
  readonly compared: number;
  readonly differing: number;
  readonly difference: string | null;
  /** Null if it is infinite. */
  readonly max_distance: number | null;
  readonly min_cosine: number | null;
  readonly mean_cosine: number | null;
  readonly same_top_class: number | null;
}

export interface CaseReport {
  readonly request: number;
  readonly id: string;
  readonly sequence_step: number | null;
  readonly output: string | null;
  readonly difference: string;
  readonly detail: string | null;
  readonly response: number | null;
  readonly index: readonly number[] | null;
  /** Text, since JSON has neither NaN nor 64-bit integers. */
  readonly recorded: string | null;
  readonly replayed: string | null;
}

export interface ReportContext {
  readonly server: Pick<RemoteServer, "address" | "protocol">;
  readonly concurrency: number;
  readonly models: readonly string[];
  /** Those with a tolerance of their own. */
  readonly outputs: readonly string[];
  readonly keepSequenceIds: boolean;
  readonly fileWarning: string | undefined;
  /** Unlike a cut, damage hides requests that were recorded. */
  readonly isFileDamaged: boolean;
}

export function reportOf(replay: Replay, context: ReportContext): Report {
  const results = [...replay.results.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
  const total = (count: (result: ModelResult) => number): number =>
    results.reduce((sum, result) => sum + count(result), 0);
  const problems = replay.failure
    ? [`the replay stopped early: ${replay.failure.message}`]
    : [...problemsOf(replay, results, context)];
  const unlessDifferent = problems.length > 0 ? "incomplete" : "same";
  return {
    verdict: results.some(({ isDifferent }) => isDifferent) ? "different" : unlessDifferent,
    server: context.server.address.authority + context.server.address.pathPrefix,
    protocol: context.server.protocol,
    concurrency: context.concurrency,
    compared: total(({ compared }) => compared),
    differing: total(({ differing }) => differing),
    skipped: total(({ skipped }) => [...skipped.values()].reduce((a, b) => a + b, 0)),
    problems,
    notes: [...notesOf(replay, results, context)],
    models: results.map(modelReport),
  };
}

function* problemsOf(
  { leftOut }: Replay,
  results: readonly ModelResult[],
  context: ReportContext,
): Generator<string> {
  if (context.fileWarning && context.isFileDamaged) yield context.fileWarning;
  const names = results.map(({ name }) => name);
  for (const model of context.models.filter((each) => !names.includes(each)))
    yield `the recording has no request to model ${quote(model)}. It has ${listOf([...names, ...leftOut.keys()])}.`;
  const streams = results.filter(({ skipped }) => skipped.has("needs_grpc"));
  if (streams.length > 0) {
    const host = context.server.address.authority.replace(/:\d+$/, "");
    yield `the streams of ${listOf(streams.map(({ name }) => name))} need gRPC. Run this again with the server's ` +
      `gRPC port, usually ${host}:8001, which replays what came over HTTP too.`;
  }
  for (const { name, compared, sameErrors, skipped, refusal } of results) {
    const model = `model ${quote(name)}`;
    if (refusal !== undefined) {
      yield `the server refused ${skipped.get("refused")} of the requests to ${model}: ${quote(refusal)}. ` +
        "Check that the model is ready and that the key may use it, or lower --concurrency.";
    } else if (compared > 0 && compared === sameErrors)
      yield `no answer was compared for ${model}. Record requests that succeed, or choose the others with --model.`;
    else if (compared === 0 && !skipped.has("needs_grpc"))
      yield `no request to ${model} could be compared. Record more, or choose the others with --model.`;
  }
  if (results.length === 0 && context.models.length === 0) yield "the recording holds no request.";
  const outputs = new Set(results.flatMap(({ tally }) => [...tally.outputs.keys()]));
  for (const output of context.outputs.filter((each) => outputs.size > 0 && !outputs.has(each)))
    yield `--tolerance names the output ${quote(output)}, but those compared are ${listOf([...outputs])}.`;
}

function* notesOf(
  { leftOut }: Replay,
  results: readonly ModelResult[],
  context: ReportContext,
): Generator<string> {
  if (context.fileWarning && !context.isFileDamaged) yield context.fileWarning;
  if (leftOut.size > 0) yield `--model leaves out ${listOf([...leftOut.keys()])}.`;
  if (!context.keepSequenceIds && results.some((result) => result.hasSequenceDifference)) {
    yield "sequences were replayed under fresh ids. If a model computes with its correlation id, give " +
      "--keep-sequence-ids, on a server that has no other clients.";
  }
}

const MAX_LISTED = 20;

function listOf(names: readonly string[]): string {
  const more = names.length > MAX_LISTED ? ` and ${names.length - MAX_LISTED} more` : "";
  return (names.slice(0, MAX_LISTED).map(quote).join(", ") || "none") + more;
}

function modelReport(result: ModelResult): ModelReport {
  const { tally, versions, latencies } = result;
  const quantiles = (histogram: Latencies["recorded"]): { p50: number; p99: number } => ({
    p50: histogram.percentile(50) / 1000,
    p99: histogram.percentile(99) / 1000,
  });
  return {
    name: result.name,
    differs: result.isDifferent,
    recorded_versions: [...versions.recorded].sort(),
    replayed_versions: [...versions.replayed].sort(),
    compared: result.compared,
    differing: result.differing,
    same_errors: result.sameErrors,
    partial_streams: result.partialStreams,
    cut_sequences: result.cutSequences,
    skipped: Object.fromEntries(result.skipped),
    mismatches: Object.fromEntries(result.mismatches),
    outputs: Array.from(tally.outputs, ([name, sum]) => outputReport(name, sum, tally.shortfallOf(name))),
    new_outputs: [...result.newOutputs].filter((name) => !tally.outputs.has(name)),
    worst: result.worst.map(caseReport),
    latency_ms: latencies
      ? { recorded: quantiles(latencies.recorded), replayed: quantiles(latencies.replayed) }
      : null,
  };
}

function outputReport(name: string, sum: OutputTally, shortfall: string | undefined): OutputReport {
  return {
    name,
    compared: sum.requests,
    differing: sum.differing,
    difference: [sum.difference?.what, shortfall].filter(Boolean).join(", and ") || null,
    max_distance: Number.isFinite(sum.maxDistance) ? sum.maxDistance : null,
    min_cosine: sum.cosineRows > 0 ? sum.minCosine : null,
    mean_cosine: meanCosineOf(sum) ?? null,
    same_top_class: topClassShareOf(sum) ?? null,
  };
}

function caseReport({ number, id, step, output, what, detail, move }: Case): CaseReport {
  return {
    request: number,
    id: shorten(id),
    sequence_step: step ?? null,
    output: output ?? null,
    difference: what,
    detail: detail?.slice(0, 1000) ?? null,
    response: move?.response ?? null,
    index: move?.index ?? null,
    recorded: move ? showValue(move.before) : null,
    replayed: move ? showValue(move.after) : null,
  };
}

/** A single-precision number has the fewest digits that tell it from its neighbours. */
function showValue(value: number | bigint | string): string {
  if (typeof value === "string") return JSON.stringify(shorten(value));
  if (typeof value === "number" && !Number.isInteger(value)) {
    for (let digits = 1; digits <= 9; digits++) {
      const short = Number(value.toPrecision(digits));
      if (Math.fround(short) === value) return String(short);
    }
  }
  return String(value);
}
