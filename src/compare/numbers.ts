import type { Datatype } from "../tensor/datatype.ts";
import { bfloatToFloat, halfToFloat } from "../tensor/float16.ts";
import { NUMBER_VIEWS, type NumberType } from "../tensor/numbers.ts";
import { copyOf, type Payload } from "../tensor/payload.ts";
import type { Shape } from "../tensor/tensor.ts";
import { changed, indexAt, type Measures, noMeasures, showCosine, worseOf } from "./measures.ts";
import { type Distance, type Limits, ROUNDING } from "./tolerance.ts";

type Numbers = ArrayLike<number | bigint>;

/**
 * What another order of additions may change: a share of the value, a share of the largest value near it (a sum
 * that cancels keeps the error of its terms), and the type's smallest step. Together they stay under 1% of the
 * largest value. Integers have none.
 */
const ROUNDINGS: Partial<Record<Datatype, readonly [ofValue: number, ofLargest: number, step: number]>> = {
  FP64: [1e-4, 1e-5, Number.MIN_VALUE],
  FP32: [1e-4, 1e-5, 2 ** -149],
  FP16: [2 ** -9, 2 ** -10, 2 ** -24],
  BF16: [2 ** -7, 2 ** -10, 2 ** -133],
};

/** Scores and embeddings, which may be quantised. Wider integers are ids and counts, which have no direction. */
const VECTOR_TYPES: readonly Datatype[] = ["FP64", "FP32", "FP16", "BF16", "INT8", "UINT8"];

export function numbersOf(datatype: NumberType, data: Payload): Numbers {
  const view = NUMBER_VIEWS[datatype](copyOf(data).buffer); // A copy is aligned.
  if (datatype !== "FP16" && datatype !== "BF16") return view;
  const toFloat = datatype === "FP16" ? halfToFloat : bfloatToFloat;
  const floats = new Float32Array(view.length);
  for (let at = 0; at < view.length; at++) floats[at] = toFloat(view[at] as number);
  return floats;
}

/** How far an element may move, given its old value and the largest old value near it. */
export function allowanceOf(
  distance: Distance,
  datatype: Datatype,
): (was: number, largest: number) => number {
  const [ofValue, ofLargest, step] = (distance.rounding && ROUNDINGS[datatype]) || [0, 0, 0];
  const [absolute, relative] = [distance.absolute + step, distance.relative + ofValue];
  return (was, largest) => absolute + relative * Math.abs(was) + ofLargest * largest;
}

function holdsVectors(datatype: Datatype, shape: Shape): boolean {
  return (shape.at(-1) ?? 1) > 1 && VECTOR_TYPES.includes(datatype);
}

/** What `compareNumbers` would give for the same bytes twice, which is the usual case, at a glance for each row. */
export function measureUnchanged(datatype: NumberType, shape: Shape, data: Payload): Measures {
  const measures = noMeasures();
  if (!holdsVectors(datatype, shape)) return measures;
  const values = numbersOf(datatype, data);
  const rowLength = shape.at(-1) as number;
  for (let start = 0; start < values.length; start += rowLength) {
    let at = start;
    while (at < start + rowLength && !(values[at] && Number.isFinite(values[at]))) at++;
    if (at < start + rowLength) addCosine(measures, 1);
    measures.sameClassRows = ++measures.classRows;
  }
  return measures;
}

/** Both sides fill the shape. */
export function compareNumbers(
  before: Numbers,
  after: Numbers,
  datatype: Datatype,
  shape: Shape,
  limits: Limits,
): Measures {
  const measures = noMeasures();
  const hasRows = holdsVectors(datatype, shape);
  const rowLength = hasRows ? (shape.at(-1) as number) : before.length;
  // Where a cosine or a class means nothing, it must not let every change through.
  const distance = limits.distance ?? (hasRows ? undefined : ROUNDING);
  const allowance = distance && allowanceOf(distance, datatype);
  const [furthest, past] = [
    { distance: 0, at: -1 },
    { distance: 0, at: -1 },
  ];
  let lostNumber = false;

  for (let start = 0; start < before.length; start += rowLength) {
    const end = start + rowLength;
    const largest = scaleOf(before, start, end);
    for (let at = start; at < end; at++) {
      const was = before[at] as number;
      const is = after[at] as number;
      if (was === is || Object.is(was, is)) continue;
      const areFinite = Number.isFinite(Number(was)) && Number.isFinite(Number(is));
      lostNumber ||= !areFinite;
      // Both are of one type, and 64-bit integers are subtracted exactly.
      const moved = areFinite ? Math.abs(Number(is - was)) : Number.POSITIVE_INFINITY;
      if (moved > furthest.distance) Object.assign(furthest, { distance: moved, at });
      if (moved > past.distance && (!areFinite || (allowance && moved > allowance(Number(was), largest))))
        Object.assign(past, { distance: moved, at });
    }
    if (hasRows) measureRow(before as ArrayLike<number>, after as ArrayLike<number>, start, end, measures);
  }

  const { at, distance: moved } = past.at >= 0 ? past : furthest;
  measures.maxDistance = furthest.distance;
  if (at >= 0) {
    const [was, is] = [before[at] as number, after[at] as number];
    measures.worst = { distance: moved, index: indexAt(shape, at), before: was, after: is };
  }
  if (lostNumber) measures.difference = changed("changed to or from NaN or infinity");
  else if (past.at >= 0) measures.difference = movedBy(moved);
  judgeRows(measures, limits);
  return measures;
}

export function movedBy(distance: number): NonNullable<Measures["difference"]> {
  return { what: `moved by up to ${Number(distance.toPrecision(2))}`, breaks: false, distance };
}

/** Applies the limits that hold for each row. */
export function judgeRows(measures: Measures, { cosine, topClass }: Limits): void {
  const { minCosine, classRows, sameClassRows, maxDistance } = measures;
  const found = (what: string, distance: number): void => {
    measures.difference = worseOf(measures.difference, { what, breaks: false, distance });
  };
  if (cosine !== undefined && minCosine < cosine)
    found(`has a cosine as low as ${showCosine(minCosine)}`, 1 - minCosine);
  if (topClass === 1 && sameClassRows < classRows) found("changed its top class", maxDistance);
}

function measureRow(
  before: ArrayLike<number>,
  after: ArrayLike<number>,
  start: number,
  end: number,
  measures: Measures,
): void {
  measures.classRows += 1;
  // Any of the classes that were tied will do. A tie that is new excuses nothing: all zeros would be one.
  const [best, chosen] = [before[topOf(before, start, end)], before[topOf(after, start, end)]];
  if (best === chosen || Object.is(best, chosen)) measures.sameClassRows += 1;
  addCosine(measures, cosineOf(before, after, start, end));
}

export function addCosine(measures: Measures, cosine: number | undefined): void {
  if (cosine === undefined) return;
  measures.cosineRows += 1;
  measures.cosineSum += cosine;
  measures.minCosine = Math.min(measures.minCosine, cosine);
}

/** Over the elements that are finite on both sides, such as logits that no mask has set to -infinity. */
export function cosineOf(
  before: ArrayLike<number>,
  after: ArrayLike<number>,
  start: number,
  end: number,
): number | undefined {
  // Scaled, so that no square overflows or vanishes.
  const [oldScale, newScale] = [largestOf(before, start, end), largestOf(after, start, end)];
  if (oldScale === 0 || newScale === 0) return oldScale === newScale ? undefined : 0;
  let [product, oldSquares, newSquares] = [0, 0, 0];
  for (let at = start; at < end; at++) {
    const was = (before[at] as number) / oldScale;
    const is = (after[at] as number) / newScale;
    if (!Number.isFinite(was + is)) continue;
    product += was * is;
    oldSquares += was * was;
    newSquares += is * is;
  }
  return Math.max(-1, Math.min(1, product / Math.sqrt(oldSquares * newSquares) || 0));
}

/** The first of the highest. NaN is lowest. */
function topOf(values: ArrayLike<number>, start: number, end: number): number {
  let top = start;
  for (let at = start + 1; at < end; at++) {
    const best = values[top] as number;
    if ((values[at] as number) > best || Number.isNaN(best)) top = at;
  }
  return top;
}

const OUTLIER = { least: 1000, times: 100 };

/**
 * The largest value that may have been summed with the others. A mask's -1e9, an id or a time stands far above
 * them, and would excuse any change beside it.
 */
export function scaleOf(values: Numbers, start: number, end: number): number {
  let scale = largestOf(values, start, end);
  while (scale > OUTLIER.least) {
    const next = largestOf(values, start, end, scale / 2);
    if (next * OUTLIER.times > scale) break;
    scale = next;
  }
  return scale;
}

/** Of the magnitudes below the bound, so of the finite ones. */
function largestOf(values: Numbers, start: number, end: number, bound = Number.POSITIVE_INFINITY): number {
  let largest = 0;
  for (let at = start; at < end; at++) {
    const size = Math.abs(Number(values[at]));
    if (size > largest && size < bound) largest = size;
  }
  return largest;
}
