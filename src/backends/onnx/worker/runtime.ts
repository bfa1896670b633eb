import { systemClock } from "../../../base/clock.ts";
import { toStatus } from "../../../base/status.ts";
import { errorResponse, type InferRequest, NO_PARAMETERS } from "../../../contract/inference.ts";
import type { Phases, Runtime, WorkerCall } from "../../../worker/child/runtime.ts";
import type { BatchPlan } from "../plan.ts";
import { ArenaWatch } from "./arena-watch.ts";
import { mergeInputs, rowsOf, wantedOutputs } from "./merge.ts";
import { RowCheck, type Trial, trialOf } from "./row-check.ts";
import type { Session } from "./session.ts";
import { OutputSplitter } from "./split.ts";

/** Runs each batch through the graph as one set of tensors. It owns the session. */
export class OnnxRuntime implements Runtime {
  readonly #session: Session;
  readonly #plan: BatchPlan;
  readonly #splitter: OutputSplitter;
  readonly #rows: RowCheck;
  readonly #arena: ArenaWatch;

  constructor(session: Session, plan: BatchPlan, warn: (message: string) => void) {
    this.#session = session;
    this.#plan = plan;
    this.#splitter = new OutputSplitter(plan);
    this.#rows = new RowCheck(plan, warn);
    this.#arena = new ArenaWatch(systemClock, process.memoryUsage.rss, () => {
      session.trim();
      globalThis.gc?.();
    });
  }

  execute(batch: readonly WorkerCall[], phases: Phases): void {
    this.#isolate(batch, phases, true);
    this.#arena.ran();
  }

  trim(): void {
    this.#arena.trimNow();
  }

  [Symbol.dispose](): void {
    this.#arena[Symbol.dispose]();
    this.#session[Symbol.dispose]();
  }

  /** A graph keeps no state, so a batch that fails, or that may not share a run, can run again in halves. */
  #isolate(batch: readonly WorkerCall[], phases: Phases, isLast: boolean): void {
    try {
      if (this.#run(batch, phases, isLast)) return;
    } catch (error) {
      if (batch.length === 1) {
        batch[0]?.respond(errorResponse(toStatus(error)), true);
        return;
      }
    }
    const half = batch.length >> 1;
    this.#isolate(batch.slice(0, half), phases, false);
    this.#isolate(batch.slice(half), phases, isLast);
  }

  /** Answers every call and returns true, or answers none. */
  #run(batch: readonly WorkerCall[], phases: Phases, isLast: boolean): boolean {
    const requests = batch.map((call) => call.request);
    const wanted = wantedOutputs(requests);
    const rows = this.#rows;
    let alone: Trial | undefined;
    if (requests.length > 1 && !rows.isProven(wanted)) {
      alone = rows.isRefuted(wanted) ? undefined : this.#tryAlone(requests, wanted, phases);
      if (!alone) return false;
    }
    let isAnswered = false;
    this.#session.run(mergeInputs(requests, this.#plan), wanted, phases, (merged) => {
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
    return isAnswered;
  }

  /** Runs the first request of a batch for its shapes. Undefined if they could prove nothing. */
  #tryAlone(requests: readonly InferRequest[], wanted: readonly string[], phases: Phases): Trial | undefined {
    const first = requests.slice(0, 1);
    const rows = totalRows(first);
    if (rows === 0 || rows === totalRows(requests)) return undefined;
    let trial: Trial | undefined;
    this.#session.run(mergeInputs(first, this.#plan), wanted, phases, (outputs) => {
      trial = trialOf(rows, outputs);
    });
    return trial;
  }
}

function totalRows(requests: readonly InferRequest[]): number {
  return requests.reduce((sum, request) => sum + rowsOf(request), 0);
}
