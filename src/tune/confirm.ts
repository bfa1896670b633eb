import { type Bench, type Goal, OutOfTime, type Run } from "./bench.ts";
import { clamp, interval, mean, standardError } from "./statistics.ts";
import { meets, type Point, pointOf, type Trial } from "./trial.ts";

export interface Confirmation {
  readonly confirmed: boolean;
  /** What was found, as part of a sentence. */
  readonly reason: string;
  readonly rounds: number;
  /** The winner's rate over the present one, with its 95% interval. Absent after too few rounds. */
  readonly speedup?: { readonly mean: number; readonly low: number; readonly high: number };
  readonly present?: Point;
  readonly winner?: Point;
}

const LEAST_ROUNDS = 4;
const MOST_ROUNDS = 30;
const LEAST_GAIN = Math.log(1.01);
/** One look, at this round. Noise reaches so many standard errors less than once in a thousand times. */
const EARLY = { round: 8, errors: 5, requests: 500 };

interface Round {
  readonly winner: Run;
  readonly present: Run;
  /** The present configuration with as many clients as the winner, if that is more than its own. */
  readonly alike: Run | undefined;
}

/**
 * Sets the search's winner against the present configuration, on new runs: those of the search would favour
 * whichever candidate was lucky in them. Both are loaded.
 */
export async function confirm(
  winner: Trial,
  present: Trial,
  bench: Bench,
  goal: Goal,
  untilSecs: number,
): Promise<Confirmation> {
  let own = present.best?.clients ?? 1;
  let clients = winner.best?.clients ?? 1;
  let rounds: Round[] = [];
  try {
    for (let number = 0, lastSecs = 0; bench.nowSecs() + lastSecs < untilSecs; number++) {
      const startSecs = bench.nowSecs();
      const needsAlike = clients > own && (Number.isFinite(goal.p99Ms) || clients >= 1.5 * own);
      const turns: [Trial, number][] = [
        [winner, clients],
        [present, own],
      ];
      if (needsAlike) turns.push([present, clients]);
      const runs = new Map<unknown, Run>();
      for (const turn of number % 2 === 0 ? turns : turns.toReversed())
        runs.set(turn, await turn[0].runAt(turn[1], number));
      const [mine, theirs, alike] = turns.map((turn) => runs.get(turn));
      rounds.push({ winner: mine as Run, present: theirs as Run, alike });
      lastSecs = bench.nowSecs() - startSecs;

      const [ours, others] = [pointIn(rounds, "winner", clients), pointIn(rounds, "present", own)];
      // The search ends at the very edge of the target, so a longer look often finds that passed.
      const mayStartOver = rounds.length > 1 && bench.nowSecs() + (LEAST_ROUNDS + 1) * lastSecs < untilSecs;
      const fewer = [
        fewerClients(ours, goal),
        rounds.length < LEAST_ROUNDS ? fewerClients(others, goal) : own,
      ] as const;
      if (mayStartOver && (fewer[0] < clients || fewer[1] < own)) {
        [clients, own] = fewer;
        rounds = [];
      }
      if (rounds.length === MOST_ROUNDS || (rounds.length === EARLY.round && isPlain(rounds, ours, goal)))
        break;
    }
  } catch (error) {
    if (!(error instanceof OutOfTime)) throw error;
  }
  return judge(rounds, clients, own, goal);
}

function pointIn(rounds: readonly Round[], side: keyof Round, clients: number): Point {
  return pointOf(
    clients,
    rounds.map((round) => round[side] as Run),
  );
}

/** As many as before, if they meet the target. */
function fewerClients(point: Point, goal: Goal): number {
  if (meets(point, goal)) return point.clients;
  return Math.max(1, Math.floor(point.clients * clamp((0.9 * goal.p99Ms) / point.p99Ms || 0, 0.5, 0.9)));
}

function rateGains(rounds: readonly Round[], other: "present" | "alike"): number[] {
  return rounds.map((round) => Math.log(round.winner.rate / (round[other] as Run).rate));
}

function latencyGains(rounds: readonly Round[], other: "present" | "alike"): number[] {
  const p99Of = (run: Run | undefined): number => pointOf(0, [run as Run]).p99Ms;
  return rounds.map((round) => Math.log(p99Of(round[other]) / p99Of(round.winner)));
}

function isPlain(rounds: readonly Round[], winner: Point, goal: Goal): boolean {
  const gains = rateGains(rounds, rounds[0]?.alike ? "alike" : "present");
  const knowsP99 = winner.requests >= EARLY.requests || !Number.isFinite(goal.p99Ms);
  return knowsP99 && mean(gains) - EARLY.errors * standardError(gains) > LEAST_GAIN;
}

function judge(rounds: readonly Round[], clients: number, own: number, goal: Goal): Confirmation {
  if (rounds.length < LEAST_ROUNDS) {
    const reason = "there was too little time to confirm it. Raise --time-budget-secs";
    return { confirmed: false, reason, rounds: rounds.length };
  }
  const [winner, present] = [pointIn(rounds, "winner", clients), pointIn(rounds, "present", own)];
  const gains = rateGains(rounds, "present");
  const [low, high] = interval(gains);
  const speedup = { mean: Math.exp(mean(gains)), low: Math.exp(low), high: Math.exp(high) };
  const found = (confirmed: boolean, reason: string): Confirmation => ({
    confirmed,
    reason,
    rounds: rounds.length,
    speedup,
    present,
    winner,
  });
  if (winner.failure !== undefined) return found(false, `a request failed: ${winner.failure}`);
  if (!meets(winner, goal)) return found(false, "it missed the p99 target in longer runs");

  const isSure = (each: readonly number[]): boolean => interval(each)[0] > LEAST_GAIN;
  /** A lower p99 counts only against a rival that misses the target. */
  const beats = (other: "present" | "alike"): boolean => {
    const rival = pointIn(rounds, other, 0);
    if (rival.failure !== undefined) return other === "alike";
    return isSure(rateGains(rounds, other)) || (!meets(rival, goal) && isSure(latencyGains(rounds, other)));
  };
  // With fewer clients, any setting has a lower p99; with more, a higher rate.
  const isFairOnLatency = clients >= own;
  const wins = (isFairOnLatency ? beats("present") : isSure(gains)) && (!rounds[0]?.alike || beats("alike"));
  if (!wins) return found(false, "its gain is within the noise");
  return found(
    true,
    isSure(gains) ? "it is faster" : "it meets the p99 target, and the present one does not",
  );
}
