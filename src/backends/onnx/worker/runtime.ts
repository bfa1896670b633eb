import { systemClock } from "../../../base/clock.ts";
import { toStatus } from "../../../base/status.ts";
import { errorResponse, NO_PARAMETERS } from "../../../contract/inference.ts";
import type { Phases, Runtime, WorkerCall } from "../../../worker/child/runtime.ts";
import type { BatchPlan } from "../plan.ts";
import { ArenaWatch } from "./arena-watch.ts";
import { mergeInputs, wantedOutputs } from "./merge.ts";
import type { Session } from "./session.ts";
import { OutputSplitter } from "./split.ts";

/** Runs each batch through the graph as one set of tensors. It owns the session. */
export class OnnxRuntime implements Runtime {
  readonly #session: Session;
  readonly #plan: BatchPlan;
  readonly #splitter: OutputSplitter;
  readonly #arena: ArenaWatch;

  constructor(session: Session, plan: BatchPlan) {
    this.#session = session;
    this.#plan = plan;
    this.#splitter = new OutputSplitter(plan);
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

  /** A graph keeps no state, so a batch that fails can run again in halves, until only the culprits fail. */
  #isolate(batch: readonly WorkerCall[], phases: Phases, isLast: boolean): void {
    try {
      this.#run(batch, phases, isLast);
    } catch (error) {
      if (batch.length === 1) {
        batch[0]?.respond(errorResponse(toStatus(error)), true);
        return;
      }
      const half = batch.length >> 1;
      this.#isolate(batch.slice(0, half), phases, false);
      this.#isolate(batch.slice(half), phases, isLast);
    }
  }

  /** Answers every call, or throws having answered none. */
  #run(batch: readonly WorkerCall[], phases: Phases, isLast: boolean): void {
    const requests = batch.map((call) => call.request);
    this.#session.run(mergeInputs(requests, this.#plan), wantedOutputs(requests), phases, (merged) => {
      const shares = this.#splitter.split(merged, requests);
      if (isLast) phases.executionEnds();
      shares.forEach((outputs, index) => {
        batch[index]?.respond(
          { outputs, parameters: NO_PARAMETERS, error: undefined, lease: undefined },
          true,
        );
      });
    });
  }
}
