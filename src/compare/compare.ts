/** The comparison of two answers to one request, for gates, shadows, `despina diff` and `despina tune`. */
import { quote } from "../base/status.ts";
import { isNumberType } from "../tensor/numbers.ts";
import { flatten } from "../tensor/payload.ts";
import { unpackStrings } from "../tensor/strings.ts";
import { sameShape, type Tensor } from "../tensor/tensor.ts";
import { classesOf, compareClasses } from "./classes.ts";
import {
  addMeasures,
  changed,
  type Difference,
  indexAt,
  type Measures,
  noMeasures,
  worseOf,
} from "./measures.ts";
import { compareNumbers, measureUnchanged, numbersOf } from "./numbers.ts";
import type { Limits, Tolerance, ToleranceOf } from "./tolerance.ts";

/** By output. */
export type Comparison = ReadonlyMap<string, Measures>;

/**
 * Each side has the outputs of all its responses, in order. Outputs that are new do not count.
 * `classified` names those that were asked for as a classification.
 */
export function compareAnswers(
  before: readonly Tensor[],
  after: readonly Tensor[],
  toleranceOf: ToleranceOf,
  classified: readonly string[] = [],
): Comparison {
  const comparison = new Map<string, Measures>();
  for (const name of new Set(before.map((output) => output.name))) {
    const isNamed = (output: Tensor): boolean => output.name === name;
    const [old, fresh] = [before.filter(isNamed), after.filter(isNamed)];
    comparison.set(name, compareOutput(old, fresh, toleranceOf(name), classified.includes(name)));
  }
  return comparison;
}

/** The verdict on one request: its worst difference past the tolerance, with the output's name. */
export function differenceIn(comparison: Comparison): Difference | undefined {
  let worst: Difference | undefined;
  for (const [name, { difference }] of comparison)
    worst = worseOf(worst, difference && { ...difference, what: `output ${quote(name)} ${difference.what}` });
  return worst;
}

/** A stream has an output once for each response that holds it. */
function compareOutput(
  before: readonly Tensor[],
  after: readonly Tensor[],
  tolerance: Tolerance,
  isClassified: boolean,
): Measures {
  const [old, fresh] = [before[0] as Tensor, after[0]];
  if (!fresh) return unmeasured("is missing", true);
  if (fresh.datatype !== old.datatype)
    return unmeasured(`is ${fresh.datatype}, and was ${old.datatype}`, true);
  if (!tolerance) return noMeasures();
  if (after.length !== before.length) return unmeasured("came in another number of responses");
  const sum = noMeasures();
  for (const [response, each] of before.entries()) {
    const measures = compareTensor(each, after[response] as Tensor, tolerance, isClassified);
    if (measures.worst && before.length > 1) measures.worst = { ...measures.worst, response };
    addMeasures(sum, measures);
  }
  return sum;
}

function compareTensor(before: Tensor, after: Tensor, limits: Limits, isClassified: boolean): Measures {
  const { datatype, shape } = before;
  if (!sameShape(shape, after.shape)) return unmeasured("changed its shape");
  if (datatype !== after.datatype) return unmeasured("changed");
  const [old, fresh] = [flatten(before.data), flatten(after.data)];
  if (isNumberType(datatype)) {
    if (old.length !== fresh.length) return unmeasured("changed");
    if (old.equals(fresh)) return measureUnchanged(datatype, shape, old);
    return compareNumbers(numbersOf(datatype, old), numbersOf(datatype, fresh), datatype, shape, limits);
  }
  if (datatype === "BOOL") {
    const at = old.findIndex((byte, index) => !byte !== !fresh[index]);
    return at < 0 ? noMeasures() : replaced(indexAt(shape, at), String(!!old[at]), String(!old[at]));
  }
  if (!isClassified && old.equals(fresh)) return noMeasures();
  const [was, is] = [unpackStrings(old), unpackStrings(fresh)];
  if (was.length !== is.length) return unmeasured("changed");
  const [oldClasses, newClasses] = isClassified ? [classesOf(was), classesOf(is)] : [];
  if (oldClasses && newClasses) return compareClasses(oldClasses, newClasses, shape, limits);
  const at = was.findIndex((string, index) => !string.equals(is[index] as Buffer));
  return at < 0
    ? noMeasures()
    : replaced(indexAt(shape, at), ...excerpts(was[at] as Buffer, is[at] as Buffer));
}

const EXCERPT_BYTES = 120;

/** From a little before the first byte that differs. */
function excerpts(before: Buffer, after: Buffer): [string, string] {
  const differs = before.findIndex((byte, at) => byte !== after[at]);
  const first = differs < 0 ? before.length : differs;
  let start = first < EXCERPT_BYTES / 2 ? 0 : first - EXCERPT_BYTES / 4;
  while (start < first && ((before[start] as number) & 0xc0) === 0x80) start += 1; // To a whole character.
  const end = start + EXCERPT_BYTES;
  const excerpt = (text: Buffer): string =>
    `${start > 0 ? "..." : ""}${text.toString("utf8", start, end)}${text.length > end ? "..." : ""}`;
  return [excerpt(before), excerpt(after)];
}

function replaced(index: readonly number[], before: string, after: string): Measures {
  return { ...unmeasured("changed"), worst: { distance: Number.POSITIVE_INFINITY, index, before, after } };
}

function unmeasured(what: string, breaks = false): Measures {
  return { ...noMeasures(), difference: changed(what, breaks) };
}
