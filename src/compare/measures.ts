/** How two answers differ, in words that hold none of their values. */
export interface Difference {
  readonly what: string;
  /** No tolerance covers it: clients would not get what they read now. */
  readonly breaks: boolean;
  /** Orders differences by how bad they are. */
  readonly distance: number;
}

/** An element that moved. Unlike a `Difference`, it holds users' data. */
export interface Move {
  /** Infinite for a string, a boolean, and a change to or from NaN or infinity. */
  readonly distance: number;
  /** Its place on each axis. */
  readonly index: readonly number[];
  /** Among the responses that hold the output, from 0. */
  readonly response?: number;
  readonly before: number | bigint | string;
  readonly after: number | bigint | string;
}

/** Of one output, in one request or in many. */
export interface Measures {
  /** The worst that is past the tolerance. Limits on all requests together are a `Tally`'s to judge. */
  difference: Difference | undefined;
  /** The element that moved furthest: of those past the tolerance, if there are any. */
  worst: Move | undefined;
  /** Of any element, within the tolerance or not. */
  maxDistance: number;
  /** The rows that have a cosine. One that is all zeros on both sides has none. */
  cosineRows: number;
  cosineSum: number;
  minCosine: number;
  classRows: number;
  sameClassRows: number;
}

export function noMeasures(): Measures {
  return {
    difference: undefined,
    worst: undefined,
    maxDistance: 0,
    cosineRows: 0,
    cosineSum: 0,
    minCosine: 1,
    classRows: 0,
    sameClassRows: 0,
  };
}

export function addMeasures(sum: Measures, more: Measures): void {
  const isAlike = !sum.difference === !more.difference;
  if (isAlike ? (more.worst?.distance ?? -1) > (sum.worst?.distance ?? -1) : more.difference)
    sum.worst = more.worst;
  sum.difference = worseOf(sum.difference, more.difference);
  sum.maxDistance = Math.max(sum.maxDistance, more.maxDistance);
  sum.cosineRows += more.cosineRows;
  sum.cosineSum += more.cosineSum;
  sum.minCosine = Math.min(sum.minCosine, more.minCosine);
  sum.classRows += more.classRows;
  sum.sameClassRows += more.sameClassRows;
}

export function meanCosineOf({ cosineRows, cosineSum }: Measures): number | undefined {
  return cosineRows > 0 ? cosineSum / cosineRows : undefined;
}

/** The share of rows that kept their top class, up to 1. */
export function topClassShareOf({ classRows, sameClassRows }: Measures): number | undefined {
  return classRows > 0 ? sameClassRows / classRows : undefined;
}

export function worseOf(a: Difference | undefined, b: Difference | undefined): Difference | undefined {
  if (!a || !b) return a ?? b;
  if (a.breaks !== b.breaks) return a.breaks ? a : b;
  return b.distance > a.distance ? b : a;
}

export function changed(what: string, breaks = false): Difference {
  return { what, breaks, distance: Number.POSITIVE_INFINITY };
}

/** Rounded down, so that a value under its limit never reads as the limit. */
export function showCosine(cosine: number): string {
  return String(Math.floor(cosine * 1e6) / 1e6);
}

/** The place on each axis of the element at a row-major offset. */
export function indexAt(shape: readonly number[], offset: number): number[] {
  let rest = offset;
  return shape.reduceRight<number[]>((index, size) => {
    index.unshift(rest % size);
    rest = Math.floor(rest / size);
    return index;
  }, []);
}
