import type { Code, StatusError } from "../base/status.ts";
import { type Comparison, compareAnswers } from "../compare/compare.ts";
import type { ToleranceOf } from "../compare/tolerance.ts";
import { HTTP_STATUS } from "../http/transport/status.ts";
import type { RecordedResponse, TrafficRecord } from "../recording/record.ts";

/** These tell of the moment or of the client, and not of the model. */
const CIRCUMSTANTIAL: readonly Code[] = ["UNAVAILABLE", "CANCELLED", "UNAUTHENTICATED", "PERMISSION_DENIED"];

/** On a stream, whose errors have no code. */
const BUSY_WORDS = /Exceeds maximum queue size|Request timeout expired/;

/** The error with which a server has turned a request away, so that it says nothing of the model. */
export function rejectionIn([first]: readonly RecordedResponse[]): StatusError | undefined {
  const error = first?.error;
  return error && (CIRCUMSTANTIAL.includes(error.code) || BUSY_WORDS.test(error.message)) ? error : undefined;
}

/** What a replay must give again. */
export interface Expected {
  readonly responses: readonly RecordedResponse[];
  /** The request was cut off, so these are only the first. */
  readonly isPartial: boolean;
}

/** A difference in the answer as a whole. `detail` may hold users' data. */
export interface Mismatch {
  readonly what: string;
  readonly detail: string | undefined;
}

export interface Verdict {
  readonly comparison: Comparison;
  readonly mismatch: Mismatch | undefined;
}

export function expectedOf({ responses, cancelled, streaming }: TrafficRecord): Expected {
  const cut = responses.findIndex(({ error }) => error && CIRCUMSTANTIAL.includes(error.code));
  const kept = cut < 0 ? responses : responses.slice(0, cut);
  return { responses: kept, isPartial: cut >= 0 || (cancelled && (streaming || kept.length === 0)) };
}

export function judge(
  { request }: TrafficRecord,
  expected: readonly RecordedResponse[],
  replayed: readonly RecordedResponse[],
  toleranceOf: ToleranceOf,
): Verdict {
  const failure = errorMismatch(errorIn(expected), errorIn(replayed));
  if (failure) return { comparison: new Map(), mismatch: failure };
  const [before, after] = [outputsIn(expected), outputsIn(replayed)];
  const classified = request.outputs.filter((name) =>
    request.outputParameters.get(name)?.get("classification"),
  );
  const comparison = compareAnswers(before.flat(), after.flat(), toleranceOf, classified);
  if (before.length > 0 && before.flat().every(({ name }) => !toleranceOf(name)))
    return { comparison, mismatch: undefined };
  if (before.length !== after.length) {
    const detail = `${after.length}, and was ${before.length}`;
    return { comparison, mismatch: { what: "has another number of responses", detail } };
  }
  // Each output was compared in its own order, which does not show one that has moved to another response.
  const moved = before.findIndex(
    (outputs, at) => !outputs.every(({ name }) => after[at]?.some((output) => output.name === name)),
  );
  const isRegrouped = moved >= 0 && before.length > 1;
  const mismatch = { what: "has other outputs in a response", detail: `response ${moved + 1}` };
  return { comparison, mismatch: isRegrouped ? mismatch : undefined };
}

function outputsIn(responses: readonly RecordedResponse[]): RecordedResponse["outputs"][] {
  return responses.map(({ outputs }) => outputs).filter((outputs) => outputs.length > 0);
}

export function errorIn(responses: readonly RecordedResponse[]): StatusError | undefined {
  return responses.find(({ error }) => error)?.error;
}

/** Messages are not compared: they hold paths, ids and each server's own wording. */
function errorMismatch(was: StatusError | undefined, is: StatusError | undefined): Mismatch | undefined {
  if (!was) return is && { what: "now fails", detail: `${is.code}: ${is.message}` };
  if (!is) return { what: "no longer fails", detail: `it was ${was.code}: ${was.message}` };
  if (isSameKind(was.code, is.code)) return undefined;
  return { what: "fails in another way", detail: `it was ${was.code}, and is ${is.code}: ${is.message}` };
}

/** As far as every protocol can tell: HTTP has one status for several codes, and a stream's errors have none. */
function isSameKind(was: Code, is: Code): boolean {
  if (CIRCUMSTANTIAL.includes(is)) return false;
  return was === "UNKNOWN" || is === "UNKNOWN" || HTTP_STATUS[was] === HTTP_STATUS[is];
}
