import type { Accuracy, Bench, Goal, Run } from "./bench.ts";
import { type Candidate, fillingClients } from "./settings.ts";
import { clamp, mean, percentile } from "./statistics.ts";

/** The runs of one candidate with one number of clients. */
export interface Point {
  readonly clients: number;
  readonly rate: number;
  readonly p50Ms: number;
  readonly p99Ms: number;
  readonly requests: number;
  readonly runs: number;
  readonly failure: string | undefined;
}

/** So that one stall of the machine does not count against a candidate for ever. */
const RECENT_RUNS = 8;
const MAX_STEPS = 5;

export function pointOf(clients: number, runs: readonly Run[]): Point {
  const sorted = Float64Array.from(runs.flatMap(({ latenciesMs }) => latenciesMs)).sort();
  return {
    clients,
    rate: mean(runs.map(({ rate }) => rate)),
    p50Ms: percentile(sorted, 50),
    p99Ms: percentile(sorted, 99),
    requests: sorted.length,
    runs: runs.length,
    failure: runs.find(({ failure }) => failure !== undefined)?.failure,
  };
}

export function meets({ p99Ms, failure }: Point, goal: Goal): boolean {
  return failure === undefined && p99Ms <= goal.p99Ms;
}

/**
 * One candidate and its measurements. A rate hardly ever falls as clients are added, so the best that meets the
 * target is at the most clients that do. That is found from latencies alone, which noise in the rate cannot mislead.
 */
export class Trial {
  readonly candidate: Candidate;
  /** Where it is measured next. */
  clients = 1;
  accuracy: Accuracy | undefined;
  memoryBytes: number | undefined;
  rejection: string | undefined;
  /** Its speed over that of the best so far, when the two last took turns. */
  ratio: number | undefined;
  /** The same in rate alone, where `ratio` also rewards meeting the target. */
  against: { readonly leader: Trial; readonly rateRatio: number } | undefined;
  readonly #bench: Bench;
  readonly #goal: Goal;
  readonly #runs = new Map<number, Run[]>();
  readonly #points = new Map<number, Point>();

  constructor(candidate: Candidate, bench: Bench, goal: Goal) {
    this.candidate = candidate;
    this.#bench = bench;
    this.#goal = goal;
  }

  /** By rising number of clients. */
  get points(): Point[] {
    return [...this.#points.values()].sort((a, b) => a.clients - b.clients);
  }

  /** With the most clients that meet the target, or else with the fewest. Undefined before any run. */
  get best(): Point | undefined {
    const { points } = this;
    return points.findLast((point) => meets(point, this.#goal)) ?? points[0];
  }

  get meetsTarget(): boolean {
    return this.points.some((point) => meets(point, this.#goal));
  }

  async runAt(clients: number, round: number): Promise<Run> {
    const run = await this.#bench.run(this.candidate, clients, round);
    const runs = [...(this.#runs.get(clients) ?? []), run].slice(-RECENT_RUNS);
    this.#runs.set(clients, runs);
    this.#points.set(clients, pointOf(clients, runs));
    return run;
  }

  /** Moves to the most clients that meet the target, and returns its latest run there. */
  async runAtBest(round: number): Promise<Run> {
    for (let step = 0; step < MAX_STEPS; step++) {
      const { clients } = this;
      await this.runAt(clients, round);
      this.clients = this.#next(this.#points.get(clients) as Point);
      if (this.clients === clients) break;
    }
    return this.#runs.get((this.best as Point).clients)?.at(-1) as Run;
  }

  /** Tries as many clients as a rival has, so that neither wins by having more of them. */
  catchUpWith({ clients }: Trial): void {
    const { best } = this;
    if (!best || this.points.some((point) => point.clients <= clients && !meets(point, this.#goal))) return;
    this.clients = Math.max(this.clients, Math.min(clients, 2 * this.usefulClients(best.rate)));
  }

  /** For the chart: 1 client, 4, 16 and so on, below its best point. */
  async fillCurve(): Promise<void> {
    const most = this.best?.clients ?? 1;
    for (let clients = 1; clients < most; clients *= most > 8 ? 4 : 2) {
      if (!this.#points.has(clients)) await this.runAt(clients, 0);
    }
  }

  /** Enough to keep it busy, unless their queue would outlast a run. */
  usefulClients(rate: number): number {
    const instances = this.#bench.devices * Math.max(...this.candidate.map((each) => each.instances));
    const filling = Math.max(32, fillingClients(this.candidate, this.#bench.devices));
    const inRun = rate * this.#bench.runSecs;
    const affordable = Math.max(2 * instances, Math.min(16, inRun), inRun / 3);
    return clamp(Math.floor(Math.min(filling, affordable)), 1, this.#goal.maxClients);
  }

  #next(point: Point): number {
    const { clients, p99Ms, rate, failure } = point;
    const goal = this.#goal;
    // Once the instances are busy, latency grows in step with the clients.
    const fitting = failure === undefined ? Math.floor((0.95 * clients * goal.p99Ms) / p99Ms) : 0;
    if (!meets(point, goal)) {
      const known = this.points.findLast((each) => each.clients < clients && meets(each, goal))?.clients ?? 1;
      return Math.max(known, Math.min(clients - 1, Math.max(fitting, Math.floor(clients / 2))));
    }
    const instances = this.#bench.devices * Math.max(...this.candidate.map((each) => each.instances));
    const probe = clients < instances ? Math.min(4 * clients, instances) : Math.ceil(1.25 * clients);
    const useful = this.usefulClients(rate);
    // That bound moves with the noise in the rate.
    if (useful < 1.5 * clients && useful < goal.maxClients && clients > 2) return clients;
    const wanted = Math.min(useful, Math.max(fitting, probe));
    // A single miss where there should be plenty of room may have been a stall, and gets a second run.
    const missed = this.points.find(
      (each) =>
        each.clients > clients && !meets(each, goal) && (each.runs > 1 || each.clients > 0.8 * fitting),
    );
    const next = missed && wanted >= missed.clients ? Math.floor((clients + missed.clients) / 2) : wanted;
    return next > 1.15 * clients ? next : clients;
  }
}

/**
 * Rates of different moments cannot be compared, since the machine's speed drifts. So each is worked out from the
 * `known` ones, by the ratios of runs that took turns. `trials` are in the order in which they began.
 */
export function comparableRates(
  trials: readonly Trial[],
  known: ReadonlyMap<Trial, number>,
): Map<Trial, number> {
  const rates = new Map(known);
  for (const trial of trials.toReversed()) {
    const [rate, { against }] = [rates.get(trial), trial];
    if (rate && against && !rates.has(against.leader)) rates.set(against.leader, rate / against.rateRatio);
  }
  for (const trial of trials) {
    const { against } = trial;
    const theirs = against && rates.get(against.leader);
    if (theirs && !rates.has(trial)) rates.set(trial, theirs * against.rateRatio);
  }
  return rates;
}
