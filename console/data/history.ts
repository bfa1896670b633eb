import type { Activity, ModelId, VersionActivity } from "../api/documents.ts";

export const SPAN_SECS = 300;

/** A longer silence is a gap: the tab was hidden, or the server away. */
const GAP_SECS = 5;
const RATE_SAMPLES = 3;
const MEAN_SAMPLES = 10;

/** What one version did around one moment. Null is unknown. */
export interface Point {
  readonly rate: number | null;
  readonly failureRate: number | null;
  readonly batchSize: number | null;
  readonly tokenRate: number | null;
  /** The mean wait of the answers that have begun lately. */
  readonly firstTokenUs: number | null;
  readonly activity: VersionActivity;
}

interface Moment {
  /** Since 1970, on the browser's clock. */
  readonly secs: number;
  readonly serverMs: number;
  readonly points: ReadonlyMap<string, Point>;
}

/** The last few minutes, oldest first. Only the page keeps them. */
export type History = readonly Moment[];

export function keyOf({
  name,
  namespace,
  version,
}: ModelId & { readonly version: number | undefined }): string {
  return `${namespace}/${version}/${name}`;
}

export function extended(history: History, { atMs, models }: Activity): History {
  const secs = Date.now() / 1000;
  const past = history.filter((moment) => moment.secs > secs - SPAN_SECS && moment.secs < secs);
  const last = past.at(-1);
  if (last && (secs - last.secs > GAP_SECS || atMs < last.serverMs)) {
    past.push({ secs: (last.secs + secs) / 2, serverMs: atMs, points: new Map() });
  }
  const points = new Map(models.map((activity) => [keyOf(activity), pointOf(activity, atMs, past)]));
  return [...past, { secs, serverMs: atMs, points }];
}

type Counter = (activity: VersionActivity) => number | undefined;

function pointOf(activity: VersionActivity, atMs: number, past: History): Point {
  /** How far a counter has moved over the last few samples, for each of `per`, or else for each second. */
  function change(samples: number, counter: Counter, per?: Counter): number | null {
    const moved = (read: Counter, earlier: VersionActivity): number =>
      (read(activity) ?? Number.NaN) - (read(earlier) ?? Number.NaN);
    let ratio: number | null = null;
    for (const { serverMs, points } of past.slice(-samples).reverse()) {
      const earlier = points.get(keyOf(activity))?.activity;
      if (!earlier) break;
      const [above, below] = [moved(counter, earlier), per ? moved(per, earlier) : (atMs - serverMs) / 1000];
      if (!(above >= 0 && below >= 0)) break; // The counts have started again.
      ratio = below > 0 ? above / below : null;
    }
    return ratio;
  }
  return {
    rate: change(RATE_SAMPLES, ({ successes }) => successes),
    failureRate: change(RATE_SAMPLES, ({ failures }) => failures),
    batchSize: change(
      MEAN_SAMPLES,
      ({ batchRows }) => batchRows,
      ({ batches }) => batches,
    ),
    tokenRate: change(RATE_SAMPLES, ({ tokens }) => tokens?.generated),
    firstTokenUs: change(
      MEAN_SAMPLES,
      ({ tokens }) => tokens?.firstTokensUs,
      ({ tokens }) => tokens?.firstTokens,
    ),
    activity,
  };
}

export type Measure = (point: Point) => number | null | undefined;

/** Failures count, or a version that only fails would seem to get nothing. */
export const requestRate: Measure = (point) =>
  point.rate === null ? null : point.rate + (point.failureRate ?? 0);

export function valuesOf(history: History, key: string, measure: Measure): (number | null)[] {
  return history.map(({ points }) => {
    const point = points.get(key);
    return (point && measure(point)) ?? null;
  });
}

/** The mean time of each step: over the history if it was called then, or else since its generation began. */
export function stepMeansUs(history: History, now: VersionActivity): (number | null)[] {
  const first = history
    .map(({ points }) => points.get(keyOf(now))?.activity)
    .find((each) => each?.generation === now.generation);
  return now.steps.map(({ calls, totalUs }, index) => {
    const before = first?.steps[index];
    if (before && calls > before.calls) return (totalUs - before.totalUs) / (calls - before.calls);
    return calls > 0 ? totalUs / calls : null;
  });
}
