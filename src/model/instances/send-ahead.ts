import type { Clock, Timer } from "../../base/clock.ts";
import type { Call, ExecutionTimes } from "../../contract/call.ts";
import type { Life } from "./life.ts";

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
  readonly lives: readonly Life[];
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
  /** How many checks have found each running batch running. */
  readonly #sightings = new WeakMap<Batch, number>();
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

  allows(life: Life): boolean {
    if (this.#meanExecutionUs >= SHORT_EXECUTION_US || life.batches.size >= MAX_BATCHES_SENT) return false;
    return this.#host.lives.length === 1 || (life.instance.recall !== undefined && this.#seen(life) < 2);
  }

  /** Call it when a batch has been sent ahead, and when the instances have changed. */
  watch(): void {
    const { lives } = this.#host;
    if (lives.length < 2) {
      this.#timer?.cancel();
      this.#timer = undefined;
    } else if (!this.#timer && lives.some((life) => this.#mayStrand(life))) {
      this.#timer = this.#clock.after(STALL_CHECK_US, () => this.#check());
    }
  }

  #check(): void {
    this.#timer = undefined;
    const recalled: Batch[] = [];
    for (const life of this.#host.lives) {
      if (!this.#mayStrand(life)) continue;
      const seen = this.#seen(life) + 1;
      this.#sightings.set(life.batches.first?.item as Batch, seen);
      if (seen > 1) recalled.push(...(life.instance.recall?.() ?? []));
    }
    if (recalled.length > 0) this.#host.recalled(recalled);
    this.watch();
  }

  #mayStrand(life: Life): boolean {
    return life.batches.size > 1 && this.#seen(life) < CHECKS_TO_RECALL;
  }

  #seen(life: Life): number {
    const running = life.batches.first?.item;
    return (running && this.#sightings.get(running)) ?? 0;
  }
}
