/** The answers of the classification extension: rows of "score:index" or "score:index:label", best first. */
import type { Shape } from "../tensor/tensor.ts";
import { changed, type Difference, indexAt, type Measures, noMeasures, worseOf } from "./measures.ts";
import { addCosine, allowanceOf, cosineOf, judgeRows, movedBy, scaleOf } from "./numbers.ts";
import type { Limits } from "./tolerance.ts";

export interface Class {
  readonly text: string;
  readonly score: number;
  readonly index: string;
  readonly label: string;
}

/** Scores are printed with six decimals, so the last may round either way. */
const PRINTED_STEP = 1.000001e-6;

/** Undefined if a string has another form. */
export function classesOf(strings: readonly Buffer[]): Class[] | undefined {
  const classes: Class[] = [];
  for (const text of strings.map(String)) {
    const [, score, index, label = ""] = /^(-?(?:[\d.]+|nan|inf)):(\d+)(?::(.*))?$/s.exec(text) ?? [];
    if (score === undefined || index === undefined) return undefined;
    classes.push({ text, score: Number(score.replace("inf", "Infinity")), index, label });
  }
  return classes;
}

export function compareClasses(
  before: readonly Class[],
  after: readonly Class[],
  shape: Shape,
  limits: Limits,
): Measures {
  const measures = noMeasures();
  const rowLength = shape.at(-1) ?? 1;
  const isFloat = before.some(({ text }) => /^[^:]*\./.test(text));
  const allowance = limits.distance && allowanceOf(limits.distance, isFloat ? "FP32" : "INT64");
  const slack = isFloat ? PRINTED_STEP : 0;

  for (let start = 0; start < before.length; start += rowLength) {
    const [old, fresh] = [before.slice(start, start + rowLength), after.slice(start, start + rowLength)];
    const scores = old.map(({ score }) => score);
    const largest = scaleOf(scores, 0, rowLength);
    const isNear = (was: number, is: number): boolean =>
      distanceOf(was, is) <= (Number.isFinite(was) ? slack + (allowance?.(was, largest) ?? 0) : 0);
    const byIndex = new Map(fresh.map((each) => [each.index, each]));

    for (const [rank, was] of old.entries()) {
      const kept = byIndex.get(was.index);
      const is = kept ?? (fresh[rank] as Class);
      const distance = distanceOf(was.score, is.score);
      // The last places may go to classes that were as good, and just out of sight.
      const wasTied = rank > 0 && isNear(was.score, (fresh.at(-1) as Class).score);
      let difference: Difference | undefined;
      if (kept && kept.label !== was.label) difference = changed("changed a label");
      else if (distance === Number.POSITIVE_INFINITY)
        difference = changed("changed to or from NaN or infinity");
      else if (allowance && !kept && !wasTied) difference = changed("changed its classes");
      else if (allowance && !isNear(was.score, is.score)) difference = movedBy(distance);
      measures.maxDistance = Math.max(measures.maxDistance, distance);
      const worse = worseOf(measures.difference, difference);
      if (worse ? worse !== measures.difference : distance > (measures.worst?.distance ?? 0))
        measures.worst = { distance, index: indexAt(shape, start + rank), before: was.text, after: is.text };
      measures.difference = worse;
    }

    const chosen = old.find(({ index }) => index === fresh[0]?.index);
    measures.classRows += 1;
    if (chosen && distanceOf(chosen.score, scores[0] as number) === 0) measures.sameClassRows += 1;
    // A class that has left the list counts as zero.
    const matched = old.map(({ index }) => byIndex.get(index)?.score ?? 0);
    addCosine(measures, cosineOf(scores, matched, 0, rowLength));
  }
  judgeRows(measures, limits);
  return measures;
}

function distanceOf(was: number, is: number): number {
  if (was === is || Object.is(was, is)) return 0;
  return Number.isFinite(is - was) ? Math.abs(is - was) : Number.POSITIVE_INFINITY;
}
