import { toStatus } from "../../../base/status.ts";
import { errorResponse, type InferRequest, NO_PARAMETERS } from "../../../contract/inference.ts";
import type { Phases, WorkerCall } from "../../../worker/child/runtime.ts";
import type { BatchPlan } from "../plan.ts";
import { mergeInputs, rowsOf, wantedOutputs } from "./merge.ts";
import { RowCheck, type Trial, trialOf } from "./row-check.ts";
import type { Runner } from "./runner.ts";
import { OutputSplitter } from "./split.ts";

type Batch = readonly Pick<WorkerCall, "request" | "respond">[];
/** Yields each run that goes on in another thread. A batch with none is done before `execute` returns. */
type Steps<T> = Generator<Promise<void>, T, void>;

/** Runs each batch of one instance through the graph as one set of tensors. It owns the runner. */
export class OnnxRuntime implements Disposable {
  readonly #runner: Runner;
  readonly #plan: BatchPlan;
  readonly #splitter: OutputSplitter;
  readonly #rows: RowCheck;
  readonly #failed: (error: unknown) => void;

  constructor(
    runner: Runner,
    plan: BatchPlan,
    warn: (message: string) => void,
    failed: (error: unknown) => void,
  ) {
    this.#failed = failed;
    this.#runner = runner;
    this.#plan = plan;
    this.#splitter = new OutputSplitter(plan);
    this.#rows = new RowCheck(plan, warn);
  }

  execute(batch: Batch, phases: Phases): Promise<void> | undefined {
    const steps = this.#isolate(batch, phases, true);
    return follow(steps, steps.next());
  }

  [Symbol.dispose](): void {
    this.#runner[Symbol.dispose]();
  }

  /** A graph keeps no state, so a batch that fails, or that may not share a run, can run again in halves. */
  *#isolate(batch: Batch, phases: Phases, isLast: boolean): Steps<void> {
    try {
      if (yield* this.#run(batch, phases, isLast)) return;
    } catch (error) {
      this.#failed(error);
      if (batch.length === 1) {
        batch[0]?.respond(errorResponse(toStatus(error)), true);
        return;
      }
    }
    const half = batch.length >> 1;
    yield* this.#isolate(batch.slice(0, half), phases, false);
    yield* this.#isolate(batch.slice(half), phases, isLast);
  }

  /** Answers every call and returns true, or answers none. */
  *#run(batch: Batch, phases: Phases, isLast: boolean): Steps<boolean> {
    const requests = batch.map((call) => call.request);
    const wanted = wantedOutputs(requests);
    const rows = this.#rows;
    let alone: Trial | undefined;
    if (requests.length > 1 && !rows.isProven(wanted)) {
      alone = rows.isRefuted(wanted) ? undefined : yield* this.#tryAlone(requests, wanted, phases);
      if (!alone) return false;
    }
    let isAnswered = false;
    const running = this.#runner.run(mergeInputs(requests, this.#plan), wanted, phases, (merged) => {
      if (alone) {
        rows.judge(wanted, alone, trialOf(totalRows(requests), merged));
        if (!rows.isProven(merged.map(({ name }) => name))) return;
      }
      const shares = this.#splitter.split(merged, requests);
      if (isLast) phases.executionEnds();
      shares.forEach((outputs, index) => {
        batch[index]?.respond(
          { outputs, parameters: NO_PARAMETERS, error: undefined, lease: undefined },
          true,
        );
      });
      isAnswered = true;
    });
    if (running) yield running;
    return isAnswered;
  }

  /** Runs the first request of a batch for its shapes. Undefined if they could prove nothing. */
  *#tryAlone(
    requests: readonly InferRequest[],
    wanted: readonly string[],
    phases: Phases,
  ): Steps<Trial | undefined> {
    const first = requests.slice(0, 1);
    const rows = totalRows(first);
    if (rows === 0 || rows === totalRows(requests)) return undefined;
    let trial: Trial | undefined;
    const running = this.#runner.run(mergeInputs(first, this.#plan), wanted, phases, (outputs) => {
      trial = trialOf(rows, outputs);
    });
    if (running) yield running;
    return trial;
  }
}

function follow(steps: Steps<void>, step: IteratorResult<Promise<void>, void>): Promise<void> | undefined {
  if (step.done) return undefined;
  return step.value.then(
    () => follow(steps, steps.next()),
    (error) => follow(steps, steps.throw(error)),
  );
}

function totalRows(requests: readonly InferRequest[]): number {
  return requests.reduce((sum, request) => sum + rowsOf(request), 0);
}
