import { counted } from "../base/counted.ts";
import { printable } from "../base/printable.ts";
import { quote, shorten } from "../base/status.ts";
import { showCosine } from "../compare/measures.ts";
import type { CaseReport, ModelReport, OutputReport, Report } from "./report.ts";
import { SKIPS, type Skip } from "./results.ts";

export function reportText(report: Report): string {
  const { models, server, protocol, concurrency } = report;
  const latency = [
    "Recorded latency runs from a request's arrival at the recorder to its last response, under that day's load.",
    `Replayed latency runs from here to ${server} and back, over ${protocol}, ${concurrency} at a time.`,
  ];
  return [
    ...models.flatMap((model) => [...modelLines(model), ""]),
    ...(models.some(({ latency_ms }) => latency_ms) ? [...latency, ""] : []),
    ...report.notes.map((note) => `note: ${note}`),
    ...report.problems.map((problem) => `error: ${problem}`),
    summary(report),
  ]
    .map(printable)
    .join("\n");
}

function summary({ verdict, compared, skipped, models }: Report): string {
  const counts = `${counted(compared, "request")} compared${skipped > 0 ? `, ${skipped} skipped` : ""}`;
  if (verdict === "same") return `No difference: ${counts}.`;
  if (verdict === "incomplete") return `Incomplete: ${counts}.`;
  const different = models.filter(({ differs }) => differs).map(({ name }) => quote(name));
  return `Different: ${different.join(", ")}. ${counts}.`;
}

function* modelLines(model: ModelReport): Generator<string> {
  const { compared, differing, latency_ms: latency } = model;
  const [was, is] = [model.recorded_versions.join(", "), model.replayed_versions.join(", ")];
  const versions = was && is && was !== is ? ` (recorded on version ${was}, replayed on ${is})` : "";
  const same = compared > 0 ? `same in ${counted(compared, "request")}` : "not compared";
  const different = differing > 0 ? `DIFFERS in ${differing} of` : "DIFFERS over";
  yield `${shorten(model.name)}${versions}: ${model.differs ? `${different} ${counted(compared, "request")}` : same}`;
  for (const [what, times] of Object.entries(model.mismatches)) yield `  in ${times}, the request ${what}`;
  for (const output of model.outputs) yield* outputLines(output);
  for (const name of model.new_outputs) yield `  output ${quote(name)} is new, and was not compared`;
  if (model.worst.length > 0) yield "  worst cases:";
  for (const each of model.worst) yield `    ${caseLine(each)}`;
  if (model.same_errors > 0) yield `  ${counted(model.same_errors, "request")} failed as when recorded`;
  if (model.partial_streams > 0)
    yield `  ${counted(model.partial_streams, "stream")} cut off when recorded: compared that far`;
  if (model.cut_sequences > 0)
    yield `  ${counted(model.cut_sequences, "sequence")} without an end: compared that far, then ended with one more request`;
  for (const [why, times] of Object.entries(model.skipped)) yield `  skipped ${times}: ${SKIPS[why as Skip]}`;
  if (!latency) return;
  const show = ({ p50, p99 }: typeof latency.recorded): string =>
    `p50 ${short(p50)} ms, p99 ${short(p99)} ms`;
  yield `  latency: recorded ${show(latency.recorded)}; replayed ${show(latency.replayed)}`;
}

function* outputLines(output: OutputReport): Generator<string> {
  const { difference, differing, max_distance, min_cosine, mean_cosine, same_top_class } = output;
  if (difference === null && !max_distance) return;
  const how = difference ?? `is within the tolerance: it moved by up to ${short(max_distance ?? 0)}`;
  yield `  output ${quote(output.name)} ${how}${differing > 0 ? ` (${differing} of ${output.compared})` : ""}`;
  if (min_cosine === null || mean_cosine === null || same_top_class === null) return;
  const percent = Math.floor(same_top_class * 1000) / 10;
  yield `    cosine: least ${showCosine(min_cosine)}, mean ${showCosine(mean_cosine)}; same top class in ${percent}% of rows`;
}

function caseLine(each: CaseReport): string {
  const { id, sequence_step: step, output, difference, detail, response, index } = each;
  const known = [id && `id ${quote(id)}`, step !== null && `step ${step + 1} of its sequence`].filter(
    Boolean,
  );
  const request = `request ${each.request}${known.length > 0 ? ` (${known.join(", ")})` : ""}`;
  if (output === null) return `${request} ${difference}${detail ? `: ${shorten(detail)}` : ""}`;
  if (index === null) return `${request}: ${quote(output)} ${difference}`;
  const place = `${shorten(output)}[${index.join(",")}]${response === null ? "" : ` in response ${response + 1}`}`;
  return `${request}: ${place} was ${each.recorded}, is ${each.replayed}`;
}

function short(value: number): number {
  return Number(value.toPrecision(3));
}
