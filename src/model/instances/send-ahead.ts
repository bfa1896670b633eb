import type { Clock, Timer } from "../../base/clock.ts";
import type { Execution } from "../../contract/backend.ts";
import type { Call, ExecutionTimes } from "../../contract/call.ts";
import type { RunningInstance } from "./running-instance.ts";

type Batch = readonly Call[];

/** For executions this short, the trip to the worker and back costs as much as the work. */
export const SHORT_EXECUTION_US = 1000;
export const MAX_BATCHES_SENT = 32;
export const STALL_CHECK_US = 5000;
/** Of the latest execution, in the running mean. */
const LATEST_WEIGHT = 1 / 8;
/** One to see the execution, one to revoke what is behind it, and one to take that back. */
const CHECKS_TO_RECALL = 3;

export interface SendAheadHost {
  readonly serving: readonly RunningInstance[];
  /** These never started, oldest first. */
  recalled(batches: readonly Batch[]): void;
}

/**
 * Decides whether an instance gets batches while it still runs one. With siblings, it takes them back from
 * behind an execution that turns out to be long, so that no call waits for a busy instance beside a free one.
 */
export class SendAhead {
  readonly #host: SendAheadHost;
  readonly #clock: Clock;
  /** How many checks have found each execution running. */
  readonly #checksSurvived = new WeakMap<Execution, number>();
  #meanExecutionUs = Number.POSITIVE_INFINITY;
  #timer: Timer | undefined;

  constructor(host: SendAheadHost, clock: Clock) {
    this.#host = host;
    this.#clock = clock;
  }

  measure({ inputUs, inferUs, outputUs }: ExecutionTimes): void {
    const tookUs = inputUs + inferUs + outputUs;
    const meanUs = Number.isFinite(this.#meanExecutionUs) ? this.#meanExecutionUs : tookUs;
    this.#meanExecutionUs = meanUs + (tookUs - meanUs) * LATEST_WEIGHT;
  }

  allows(running: RunningInstance): boolean {
    if (this.#meanExecutionUs >= SHORT_EXECUTION_US || running.executions.length >= MAX_BATCHES_SENT)
      return false;
    if (running.worker.hasEnoughAhead) return false;
    return (
      this.#host.serving.length === 1 || (running.worker.recall !== undefined && this.#checksOf(running) < 2)
    );
  }

  /** Call it when a batch has been sent ahead, and when the instances have changed. */
  watch(): void {
    const { serving } = this.#host;
    if (serving.length < 2) {
      this.#timer?.cancel();
      this.#timer = undefined;
    } else if (!this.#timer && serving.some((running) => this.#mayStrand(running))) {
      this.#timer = this.#clock.after(STALL_CHECK_US, () => this.#check());
    }
  }

  #check(): void {
    this.#timer = undefined;
    const recalled: Batch[] = [];
    for (const running of this.#host.serving) {
      if (!this.#mayStrand(running)) continue;
      const checks = this.#checksOf(running) + 1;
      this.#checksSurvived.set(running.executions[0] as Execution, checks);
      if (checks > 1) recalled.push(...(running.worker.recall?.() ?? []));
    }
    if (recalled.length > 0) this.#host.recalled(recalled);
    this.watch();
  }

  #mayStrand(running: RunningInstance): boolean {
    return running.executions.length > 1 && this.#checksOf(running) < CHECKS_TO_RECALL;
  }

  #checksOf(running: RunningInstance): number {
    const execution = running.executions[0];
    return (execution && this.#checksSurvived.get(execution)) ?? 0;
  }
}
