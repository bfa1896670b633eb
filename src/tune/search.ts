import { type Bench, type Goal, OutOfTime, Rejection, type Run } from "./bench.ts";
import { COORDINATES, type Move, type Space } from "./moves.ts";
import { type Candidate, keyOf, type Settings } from "./settings.ts";
import { mean, squares } from "./statistics.ts";
import { type Point, pointOf, Trial } from "./trial.ts";

/** Gains are logarithms of ratios. */
const LEAST_GAIN = 0.02;
const HOPELESS_GAIN = -0.2;
/** For meeting the target where the other does not. */
const OUTRIGHT_GAIN = 1;
/** Of the noise, and how many pairs that guess is worth. */
const GUESS = { deviation: 0.07, degrees: 2 };
const FIRST_PAIRS = 4;
const REMATCH_PAIRS = 5;
const MOST_PAIRS = FIRST_PAIRS + 2 * REMATCH_PAIRS;

/** A challenger's gain over one leader, in each pair of runs. */
interface Match {
  readonly leader: Trial;
  readonly gains: number[];
  readonly rateGains: number[];
}

/**
 * Coordinate descent. The machine's speed drifts by more than good settings differ, so a challenger is only ever
 * compared with the leader, in runs that take turns. A clear result ends that early, and close ones get what time is left.
 */
export class Search {
  /** In the order in which they began. The first is the present configuration. */
  readonly trials: Trial[];
  /** Each beat the one before. */
  readonly leaders: Trial[];
  ranOutOfTime = false;
  readonly #bench: Bench;
  readonly #goal: Goal;
  readonly #spaces: readonly Space[];
  readonly #onResult: (trial: Trial, leads: boolean) => void;
  readonly #matches = new Map<Trial, Match>();
  /** Moves that are not worth another try from another setting. */
  readonly #hopeless = new Set<string>();
  #round = 0;
  #untilSecs = 0;

  /** `present` is loaded, and has been measured. */
  constructor(
    present: Trial,
    spaces: readonly Space[],
    bench: Bench,
    goal: Goal,
    onResult: (trial: Trial, leads: boolean) => void,
  ) {
    this.trials = [present];
    this.leaders = [present];
    this.#spaces = spaces;
    this.#bench = bench;
    this.#goal = goal;
    this.#onResult = onResult;
  }

  get #leader(): Trial {
    return this.leaders.at(-1) as Trial;
  }

  /** Starts nothing after `untilSecs`. */
  async run(untilSecs: number): Promise<void> {
    this.#untilSecs = untilSecs;
    try {
      while ((await this.#pass()) || (await this.#rematch()));
    } catch (error) {
      if (!(error instanceof OutOfTime)) throw error;
      this.ranOutOfTime = true;
    }
  }

  /** Whether there was anything new to try. */
  async #pass(): Promise<boolean> {
    const before = this.trials.length;
    for (const [at, space] of this.#spaces.entries()) {
      for (const coordinate of COORDINATES) {
        // A few at a time, so that a short budget still reaches every coordinate.
        for (let losses = 0; losses < 2; ) {
          const moves = coordinate(this.#leader.candidate[at] as Settings, space, {
            clients: this.#leader.best?.clients ?? 1,
            loneMs: this.trials[0]?.points[0]?.p50Ms ?? 1,
            targetMs: this.#goal.p99Ms,
          });
          const move = moves.find((each) => this.#isOpen(at, each));
          if (!move) break;
          const wins = await this.#tryMove(at, move);
          // Its own settings are worth more than the less likely engines, which wait for the next pass.
          if (wins && move.engine) break;
          if (!wins && !move.engine) losses += 1;
        }
      }
    }
    return this.trials.length > before;
  }

  #moved(at: number, move: Move): Candidate {
    return this.#leader.candidate.map((settings, index) =>
      index === at ? { ...settings, ...move } : settings,
    );
  }

  /** What fails on one engine may do well on another. */
  #nameOf(at: number, move: Move): string {
    return JSON.stringify([at, { engine: this.#leader.candidate[at]?.engine, ...move }]);
  }

  #isOpen(at: number, move: Move): boolean {
    const key = keyOf(this.#moved(at, move));
    return (
      !this.#hopeless.has(this.#nameOf(at, move)) &&
      !this.trials.some((each) => keyOf(each.candidate) === key)
    );
  }

  async #tryMove(at: number, move: Move): Promise<boolean> {
    this.#checkTime();
    const name = this.#nameOf(at, move);
    const trial = new Trial(this.#moved(at, move), this.#bench, this.#goal);
    this.trials.push(trial);
    if (await this.#challenge(trial, FIRST_PAIRS)) return true;
    const { gains } = this.#matches.get(trial) ?? { gains: [0] };
    if (trial.rejection !== undefined || mean(gains) + this.#error(gains) < HOPELESS_GAIN)
      this.#hopeless.add(name);
    // Activations that are quantized on the fly are coarser in a batch.
    const alone = { ...move, batchSize: 1, delayUs: 0 };
    const mayPassAlone = move.engine && trial.accuracy?.passes === false && this.#spaces[at]?.maxBatchSize;
    return mayPassAlone && this.#isOpen(at, alone) ? this.#tryMove(at, alone) : false;
  }

  /** Whether any challenger was still too close to call. */
  async #rematch(): Promise<boolean> {
    const [closest] = [...this.#matches]
      .filter(([{ rejection }, { leader }]) => rejection === undefined && leader === this.#leader)
      .map(([trial, { gains }]) => ({
        trial,
        pairs: gains.length,
        hope: mean(gains) + 1.5 * this.#error(gains),
      }))
      .filter(({ pairs, hope }) => pairs < MOST_PAIRS && hope > 2 * LEAST_GAIN)
      .sort((a, b) => b.hope - a.hope);
    if (!closest) return false;
    this.#checkTime();
    await this.#challenge(closest.trial, REMATCH_PAIRS);
    return true;
  }

  /** Whether it took the lead. */
  async #challenge(trial: Trial, pairs: number): Promise<boolean> {
    const leader = this.#leader;
    try {
      await this.#bench.load(trial.candidate, leader.candidate);
      await this.#check(trial, "quick"); // Which also warms it up.
      const { clients, rate } = leader.best as Point;
      if (!trial.best)
        trial.clients = Number.isFinite(this.#goal.p99Ms) ? clients : trial.usefulClients(rate);
      const wins = await this.#takeTurns(trial, leader, pairs);
      trial.memoryBytes = await this.#bench.memoryBytes(trial.candidate);
      // All further moves would build on an engine that might fail at the end.
      if (wins && isOtherEngine(trial, leader)) await this.#check(trial, "full");
      if (wins) this.leaders.push(trial);
    } catch (error) {
      if (error instanceof OutOfTime && !trial.best) trial.rejection = "the time ran out";
      if (!(error instanceof Rejection)) throw error;
      trial.rejection = error.message;
    }
    this.#onResult(trial, this.#leader === trial);
    return this.#leader === trial;
  }

  async #check(trial: Trial, depth: "quick" | "full"): Promise<void> {
    trial.accuracy = await this.#bench.check(trial.candidate, depth);
    if (!trial.accuracy.passes) throw new Rejection(`it changes answers: ${trial.accuracy.summary}`);
  }

  async #takeTurns(trial: Trial, leader: Trial, pairs: number): Promise<boolean> {
    const match = this.#matches.get(trial) ?? { leader, gains: [], rateGains: [] };
    const { gains, rateGains } = match;
    for (let pair = 0; pair < pairs; pair++) {
      const round = ++this.#round;
      const early = pair % 2 === 1 ? await leader.runAtBest(round) : undefined;
      trial.catchUpWith(leader);
      const mine = await trial.runAtBest(round);
      leader.catchUpWith(trial);
      if (mine.failure !== undefined) throw new Rejection(`a request failed: ${mine.failure}`);
      const theirs = early ?? (await leader.runAtBest(round));
      gains.push(gainOf(trial, mine, leader, theirs));
      if (theirs.failure === undefined) {
        rateGains.push(Math.log(mine.rate / theirs.rate));
        trial.against = { leader, rateRatio: Math.exp(mean(rateGains)) };
      }
      this.#matches.set(trial, match);
      const [gain, error] = [mean(gains), this.#error(gains)];
      trial.ratio = Math.exp(gain);
      // One pair can end a match only once the noise is known, and never one for so large a prize as an engine.
      const mayEnd =
        pair > 0 || (this.#noise().degrees >= 2 * GUESS.degrees && !isOtherEngine(trial, leader));
      if ((mayEnd && gain + 1.5 * error < LEAST_GAIN) || (pair > 0 && gain < 0)) return false;
      if (pair > 0 && gain - 1.5 * error > LEAST_GAIN) return true;
      if (this.#bench.nowSecs() > this.#untilSecs) break;
    }
    return gains.length > 1 && mean(gains) > Math.max(LEAST_GAIN, this.#error(gains));
  }

  /** The standard error of a match's mean. */
  #error(gains: readonly number[]): number {
    return Math.sqrt(this.#noise().variance / gains.length);
  }

  /** Of one pair's gain, from all matches so far. */
  #noise(): { variance: number; degrees: number } {
    const all = [...this.#matches.values()].map(({ gains }) =>
      gains.filter((gain) => Math.abs(gain) !== OUTRIGHT_GAIN),
    );
    const sum = all.reduce((total, each) => total + squares(each), GUESS.degrees * GUESS.deviation ** 2);
    const degrees = all.reduce((total, each) => total + Math.max(each.length - 1, 0), GUESS.degrees);
    return { variance: sum / degrees, degrees };
  }

  #checkTime(): void {
    if (this.#bench.nowSecs() > this.#untilSecs) throw new OutOfTime();
  }
}

function isOtherEngine(trial: Trial, leader: Trial): boolean {
  return trial.candidate.some(({ engine }, at) => engine !== leader.candidate[at]?.engine);
}

/** Where neither meets the target, the way to it is a lower p99. */
function gainOf(trial: Trial, mine: Run, leader: Trial, theirs: Run): number {
  if (theirs.failure !== undefined) return OUTRIGHT_GAIN;
  if (trial.meetsTarget !== leader.meetsTarget) return trial.meetsTarget ? OUTRIGHT_GAIN : -OUTRIGHT_GAIN;
  if (trial.meetsTarget) return Math.log(mine.rate / theirs.rate);
  return Math.log(pointOf(1, [theirs]).p99Ms / pointOf(1, [mine]).p99Ms);
}
