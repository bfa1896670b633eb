/** What `--json` prints, and what the other reports are made from. */
import type { Accuracy, Goal } from "./bench.ts";
import type { Confirmation } from "./confirm.ts";
import { type Candidate, describe } from "./settings.ts";
import { meets, type Point, type Trial } from "./trial.ts";

export interface TrialResult {
  /** What differs from the present configuration, in words. */
  readonly label: string;
  readonly settings: Candidate;
  /** These three are of its best point, and null if it never ran. */
  readonly rate: number | null;
  readonly p99Ms: number | null;
  readonly clients: number | null;
  /** Whether its rates are scaled, from how it did in turns with another setting. */
  readonly estimated: boolean;
  readonly meetsTarget: boolean;
  readonly accuracy: Accuracy | null;
  readonly memoryBytes: number | null;
  readonly rejection: string | null;
  readonly points: readonly Point[];
}

export interface TuneResult {
  readonly model: string;
  readonly p99TargetMs: number | null;
  readonly requests: { readonly madeUp: boolean; readonly checked: number; readonly calibration: number };
  /** Whether the winner is another setting than the present one. */
  readonly changed: boolean;
  readonly verdict: string;
  readonly present: TrialResult;
  readonly winner: TrialResult;
  readonly confirmation: Pick<Confirmation, "confirmed" | "reason" | "rounds" | "speedup"> | null;
  /** The first is the present configuration. */
  readonly trials: readonly TrialResult[];
  readonly notes: readonly string[];
  readonly written: readonly string[];
  readonly seconds: number;
}

export function resultOf(
  trial: Trial,
  present: Trial,
  goal: Goal,
  point: Point | undefined = trial.best,
  estimatedRate?: number,
): TrialResult {
  const scale = estimatedRate && point?.rate ? estimatedRate / point.rate : undefined;
  const scaled = (each: Point): Point => ({ ...each, rate: each.rate * (scale ?? 1) });
  return {
    label: describe(trial.candidate, present.candidate),
    settings: trial.candidate,
    rate: point ? scaled(point).rate : null,
    p99Ms: point?.p99Ms ?? null,
    clients: point?.clients ?? null,
    estimated: scale !== undefined,
    meetsTarget: point !== undefined && meets(point, goal),
    accuracy: trial.accuracy ?? null,
    memoryBytes: trial.memoryBytes ?? null,
    rejection: trial.rejection ?? null,
    points: trial.points
      .filter(({ failure }) => failure === undefined)
      .map((each) => scaled(each.clients === point?.clients ? point : each)),
  };
}

/** Three digits, or all that are before the point. */
export function figure(value: number | null | undefined): string {
  if (value === null || value === undefined || !Number.isFinite(value)) return "-";
  return value >= 100 ? Math.round(value).toLocaleString("en-US") : value.toPrecision(3);
}

export const COLUMNS = ["Setting", "Requests/s", "p99 ms", "Clients", "MiB", "Answers"];
export const NUMBER_COLUMNS = [1, 2, 3, 4];

/** The winner and the present configuration, and then the others by falling rate. */
export function ranked({ changed, winner, present, trials }: TuneResult): TrialResult[] {
  const first = changed ? [winner, present] : [present];
  const rank = (trial: TrialResult): number => (trial.rejection !== null ? 2 : trial.meetsTarget ? 0 : 1);
  const others = trials.filter((trial) => !first.some(({ label }) => label === trial.label));
  return [...first, ...others.sort((a, b) => rank(a) - rank(b) || (b.rate ?? 0) - (a.rate ?? 0))];
}

export function cellsOf(trial: TrialResult): string[] {
  const { label, rate, p99Ms, clients, memoryBytes, rejection, accuracy, meetsTarget } = trial;
  return [
    label,
    `${trial.estimated ? "~" : ""}${figure(rate)}`,
    `${p99Ms === null || meetsTarget ? "" : "!"}${figure(p99Ms)}`,
    String(clients ?? "-"),
    figure(memoryBytes && Math.round(memoryBytes / 2 ** 20)).replace(/\.0+$/, ""),
    rejection === null ? (accuracy?.summary ?? "-") : `rejected: ${rejection}`,
  ];
}

export function legendOf({ requests, p99TargetMs, trials }: TuneResult): string {
  const misses = trials.some(({ p99Ms, meetsTarget }) => p99Ms !== null && !meetsTarget);
  return [
    `Answers were compared on up to ${requests.checked} ${requests.madeUp ? "made-up" : "recorded"} requests`,
    requests.calibration > 0 ? `, apart from the ${requests.calibration} for calibration. ` : ". ",
    misses && p99TargetMs !== null ? `A ! marks a p99 above ${p99TargetMs} ms. ` : "",
    trials.some(({ estimated }) => estimated)
      ? "A ~ marks an estimate from a few short turns with the best so far. Whatever it says, that setting was not shown to beat the one in the first row. "
      : "",
    "Each client waits for its last answer, so random arrivals would have a higher p99.",
  ].join("");
}
