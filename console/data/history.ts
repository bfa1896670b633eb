import type { Activity, VersionActivity } from "../api/documents.ts";

export const SPAN_SECS = 300;

/** A longer silence is a gap: the tab was hidden, or the server away. */
const GAP_SECS = 5;
const RATE_SAMPLES = 3;
const BATCH_SAMPLES = 10;

/** What one version did around one moment. Null is unknown. */
export interface Point {
  readonly rate: number | null;
  readonly failureRate: number | null;
  readonly batchSize: number | null;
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

export function keyOf({ name, version }: Pick<VersionActivity, "name" | "version">): string {
  return `${version}/${name}`;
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

function pointOf(activity: VersionActivity, atMs: number, past: History): Point {
  /** How far the counters have moved over the last few samples, unless they have started again. */
  function since(samples: number, counter: "successes" | "failures" | "batches" | "batchRows"): number[] {
    let change: number[] = [];
    for (const { serverMs, points } of past.slice(-samples).reverse()) {
      const earlier = points.get(keyOf(activity))?.activity[counter];
      if (earlier === undefined || earlier > activity[counter]) break;
      change = [activity[counter] - earlier, (atMs - serverMs) / 1000];
    }
    return change;
  }
  const ratio = ([above, below]: readonly (number | undefined)[]): number | null =>
    above !== undefined && below ? above / below : null;
  return {
    rate: ratio(since(RATE_SAMPLES, "successes")),
    failureRate: ratio(since(RATE_SAMPLES, "failures")),
    batchSize: ratio([since(BATCH_SAMPLES, "batchRows")[0], since(BATCH_SAMPLES, "batches")[0]]),
    activity,
  };
}

export type Measure = (point: Point) => number | null | undefined;

export function valuesOf(history: History, key: string, measure: Measure): (number | null)[] {
  return history.map(({ points }) => {
    const point = points.get(key);
    return (point && measure(point)) ?? null;
  });
}

/** The mean time of each step of an ensemble, over the history. */
export function stepMeansUs(history: History, now: VersionActivity): (number | null)[] {
  const samples = history.flatMap(({ points }) => points.get(keyOf(now))?.activity ?? []);
  return now.steps.map((step, index) => {
    let [calls, totalUs] = [0, 0];
    let before = samples[0]?.steps[index];
    for (const { steps } of samples) {
      const after = steps[index];
      // The counts start again when the ensemble is relinked, or nobody has watched it for a while.
      const base = after && before && before.calls <= after.calls ? before : { calls: 0, totalUs: 0 };
      calls += (after?.calls ?? 0) - base.calls;
      totalUs += (after?.totalUs ?? 0) - base.totalUs;
      before = after;
    }
    if (calls > 0) return totalUs / calls;
    return step.calls > 0 ? step.totalUs / step.calls : null;
  });
}
