import { stat } from "node:fs/promises";
import { systemClock } from "../base/clock.ts";
import { counted } from "../base/counted.ts";
import type { Log } from "../base/log.ts";
import { Scope } from "../base/scope.ts";
import { invalid, quote, unavailable } from "../base/status.ts";
import { Reaper } from "../worker/reaper.ts";
import { type Bench, type Goal, OutOfTime, Rejection } from "./bench.ts";
import { Budget } from "./budget.ts";
import { type Confirmation, confirm } from "./confirm.ts";
import type { TuneOptions } from "./options.ts";
import { prepare } from "./prepare.ts";
import { figure, resultOf, type TrialResult, type TuneResult } from "./result.ts";
import { checkWritable, save, tunedPath } from "./save.ts";
import { Search } from "./search.ts";
import { ServerBench } from "./server-bench.ts";
import { describe, type Settings } from "./settings.ts";
import { readSubject, type Subject } from "./subject.ts";
import { comparableRates, meets, type Point, Trial } from "./trial.ts";

/** Shares of the budget: when the last trial may begin, when it is cut short, and the same for the confirmation. */
const UNTIL = { searchStarts: 0.68, search: 0.75, confirmationStarts: 0.97, confirmation: 0.98 };
/** Nothing can be reported without the present configuration's figures, so they may pass a short budget. */
const LEAST_START_SECS = 600;

/** Rejects with the reason of an `interrupt`, once nothing of it is left. */
export async function tune(options: TuneOptions, log: Log, interrupt: AbortSignal): Promise<TuneResult> {
  const subject = await readSubject(options.path, options.configName);
  const isLone = subject.models.size === 1;
  if (options.write && isLone) await checkWritable(subject.repository, subject.name);
  await using owned = new Scope();
  const tools = { clock: systemClock, log, reaper: owned.use(new Reaper(log)) };
  const budget = owned.use(new Budget(options.budgetSecs, interrupt));
  const at = (share: number): number => share * budget.totalSecs;
  const goal = { p99Ms: options.p99Ms ?? Number.POSITIVE_INFINITY, maxClients: options.maxClients };
  const notes: string[] = [];

  const startSecs = Math.max(LEAST_START_SECS, budget.totalSecs);
  budget.stopAt(startSecs);
  const prepared = await prepare(subject, options, {
    budget,
    tools,
    owned,
    note: (text) => notes.push(text),
  }).catch(explainLate);
  const { models, reference } = prepared;
  const names = models.map(({ settings }) => settings.model);
  for (const name of options.write ? names : []) await checkWritable(subject.repository, name);
  if (!isLone)
    notes.unshift(
      `The ensemble spends its time in ${names.map(quote).join(" and ")}, so that is what is tuned.`,
    );
  const withEngines = models.find(({ engines }) => engines.length > 0);
  if (withEngines) notes.push(...(await budget.uncounted(() => withEngines.installEngines(interrupt))));
  for (const note of notes) log.info(note);

  budget.stopAt(startSecs);
  const bench = new ServerBench(prepared);
  const present = await measurePresent(
    models.map(({ settings }) => settings),
    bench,
    goal,
  ).catch(explainLate);
  log.info(`now: ${describe(present.candidate)}: ${figuresOf(present)}`);

  budget.stopAt(at(UNTIL.search));
  const search = new Search(present, prepared.spaces, bench, goal, (trial, leads) => {
    const against =
      trial.ratio === undefined || !trial.meetsTarget ? "" : `, ${trial.ratio.toFixed(2)} of the best so far`;
    const found = trial.rejection ?? `${figuresOf(trial)}${leads ? ": takes the lead" : against}`;
    log.info(`${describe(trial.candidate, present.candidate)}: ${found}`);
  });
  await search.run(at(UNTIL.searchStarts));
  if (search.ranOutOfTime) {
    const when =
      search.trials.length > 1 ? "with settings left to try" : "before any other setting was tried";
    const tried = search.trials.flatMap(({ candidate }) => candidate.map(({ engine }) => engine));
    const left = withEngines?.engines.filter((engine) => !tried.includes(engine)).join(", ");
    notes.push(
      `The time ran out ${when}. ${left ? `Not tried: ${left}. ` : ""}--time-budget-secs gives more.`,
    );
  }

  budget.stopAt(at(UNTIL.confirmation));
  const finalist = await checkedLeader(search.leaders, bench, log);
  const confirmation =
    finalist && (await confirm(finalist, present, bench, goal, at(UNTIL.confirmationStarts)));
  const winner = finalist && confirmation?.confirmed ? finalist : present;
  const pointOf = (trial: Trial): Point | undefined => {
    const measured =
      trial === present ? confirmation?.present : trial === finalist ? confirmation?.winner : undefined;
    // The present configuration may still meet the target with fewer clients.
    return trial === present && measured && !meets(measured, goal) ? undefined : measured;
  };
  const known = new Map([[present, (pointOf(present) ?? (present.best as Point)).rate]]);
  if (finalist && confirmation?.winner) known.set(finalist, confirmation.winner.rate);
  const rates = comparableRates(search.trials, known);
  const trials = search.trials.map((trial) =>
    resultOf(trial, present, goal, pointOf(trial), known.has(trial) ? undefined : rates.get(trial)),
  );
  const [before, after] = [trials[0], trials[search.trials.indexOf(winner)]] as [TrialResult, TrialResult];
  notes.push(...models.flatMap((model, index) => model.notesOn(winner.candidate[index]?.engine ?? "")));

  interrupt.throwIfAborted();
  let written: string[] = [];
  if (options.write && after.meetsTarget) {
    const files = models.map((model, index) =>
      model.filesFor(winner.candidate[index] as Settings, interrupt),
    );
    written = await save(subject.repository, await Promise.all(files));
    notes.push(...(await earlierConfigs(subject, names)));
  }
  return {
    model: subject.name,
    p99TargetMs: options.p99Ms ?? null,
    requests: {
      madeUp: options.recording === undefined,
      checked: reference.samples.length,
      calibration: prepared.calibrationRequests,
    },
    changed: winner !== present,
    verdict: verdictOf(
      after,
      trials,
      finalist && describe(finalist.candidate, present.candidate),
      confirmation,
      goal,
    ),
    present: before,
    winner: after,
    confirmation: confirmation
      ? {
          confirmed: confirmation.confirmed,
          reason: confirmation.reason,
          rounds: confirmation.rounds,
          speedup: confirmation.speedup,
        }
      : null,
    trials,
    notes,
    written,
    seconds: performance.now() / 1000,
  };
}

function explainLate(error: unknown): never {
  if (error instanceof OutOfTime)
    throw unavailable("the time ran out before the model had loaded and answered. Raise --time-budget-secs.");
  throw error instanceof Rejection ? invalid(`with the present configuration, ${error.message}`) : error;
}

async function measurePresent(candidate: readonly Settings[], bench: Bench, goal: Goal): Promise<Trial> {
  const present = new Trial(candidate, bench, goal);
  const { failure } = await present.runAtBest(0);
  if (failure !== undefined) throw new Rejection(`a request failed: ${failure}`);
  await present.fillCurve();
  present.accuracy = await bench.check(candidate, "quick");
  present.memoryBytes = await bench.memoryBytes(candidate);
  return present;
}

/** The latest leader that meets the target and passes the full check, loaded beside the present configuration. */
async function checkedLeader(
  [present, ...leaders]: readonly Trial[],
  bench: Bench,
  log: Log,
): Promise<Trial | undefined> {
  const { candidate: own } = present as Trial;
  for (const trial of leaders.toReversed().filter(({ meetsTarget }) => meetsTarget)) {
    log.info(`checking and confirming: ${describe(trial.candidate, own)}`);
    try {
      await bench.load(trial.candidate, own);
      trial.accuracy = await bench.check(trial.candidate, "full");
      if (!trial.accuracy.passes) throw new Rejection(`it changes answers: ${trial.accuracy.summary}`);
      await trial.fillCurve();
      await bench.load(own, trial.candidate);
      await bench.check(own, "quick"); // As a warm-up.
      return trial;
    } catch (error) {
      if (!(error instanceof Rejection || error instanceof OutOfTime)) throw error;
      trial.rejection =
        error instanceof Rejection ? error.message : "the time ran out before it was confirmed";
      log.info(trial.rejection);
      if (error instanceof OutOfTime) break;
    }
  }
  return undefined;
}

function figuresOf({ best }: Trial): string {
  return `${figure(best?.rate)} requests/s, p99 ${figure(best?.p99Ms)} ms, ${counted(best?.clients ?? 0, "client")}`;
}

function verdictOf(
  winner: TrialResult,
  trials: readonly TrialResult[],
  finalist: string | undefined,
  confirmation: Confirmation | undefined,
  goal: Goal,
): string {
  const { confirmed, speedup, rounds, reason } = confirmation ?? {};
  if (confirmed && speedup) {
    const [mean, low, high] = [speedup.mean, speedup.low, speedup.high].map((each) => each.toFixed(2));
    return (
      `The winner is: ${winner.label}. In ${rounds} alternating rounds ${reason}: ` +
      `${mean} times the present rate, with a 95% interval of ${low} to ${high}.`
    );
  }
  const why =
    finalist === undefined
      ? "No setting was shown to be better"
      : `The best of the search was: ${finalist}. But ${reason}`;
  if (winner.meetsTarget) return `${why}. The present configuration stays.`;
  const lowest = Math.min(
    ...trials.flatMap(({ rejection, points }) =>
      rejection === null ? points.map(({ p99Ms }) => p99Ms) : [],
    ),
  );
  const found = lowest > goal.p99Ms ? `The lowest was ${figure(lowest)} ms` : why;
  return `No setting was found to meet the p99 target of ${goal.p99Ms} ms. ${found}. The present configuration stays.`;
}

/** `--model-config-name` holds for every model, so another step's file would take effect too. */
async function earlierConfigs({ repository, models }: Subject, tuned: readonly string[]): Promise<string[]> {
  const notes: string[] = [];
  for (const name of models.keys()) {
    const path = tunedPath(repository, name);
    if (!tuned.includes(name) && (await stat(path).catch(() => undefined)))
      notes.push(
        `${quote(path)} was no part of these trials, but --model-config-name=tuned would use it too.`,
      );
  }
  return notes;
}
