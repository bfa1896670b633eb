import { onAbort } from "../../base/abort.ts";
import { type Clock, type Timer, US_PER_SECOND } from "../../base/clock.ts";
import { Deferred } from "../../base/deferred.ts";
import type { Log } from "../../base/log.ts";
import { once } from "../../base/scope.ts";
import { invalid, quote, StatusError } from "../../base/status.ts";
import type { Execution, Instance, InstanceHost } from "../../contract/backend.ts";
import { Call, type ExecutionTimes } from "../../contract/call.ts";
import { discard, type InferResponse } from "../../contract/inference.ts";
import type { LimiterEntry } from "../../limiter/entry.ts";
import type { WarmupSample } from "./warmup.ts";
import { Watchdog } from "./watchdog.ts";

type Batch = readonly Call[];

/** Hears of an instance while it serves. */
export interface InstanceEvents {
  executed(batch: Batch, times: ExecutionTimes | undefined): void;
  reschedule(call: Call): void;
  died(cause: StatusError, unstarted: readonly Batch[]): void;
  workerDied(cause: StatusError): void;
  moved(hasDied: boolean): void;
  hasRoom(): void;
  /** Whether calls are queued that it might run. */
  hasQueuedCalls(): boolean;
}

export interface InstanceParts {
  readonly clock: Clock;
  readonly log: Log;
  /** For messages: "instance 'a_0' of model 'a'". */
  readonly label: string;
  readonly limiterEntry: LimiterEntry | undefined;
  /** 0 is none. */
  readonly executeTimeoutUs: number;
  readonly decoupled: boolean;
  withinLoadLimit(abort: AbortSignal, job: (abort: AbortSignal) => Promise<void>): Promise<void>;
}

/** Without a timeout, an execution is logged once it has lasted this long. */
const LONG_EXECUTION_US = 60 * US_PER_SECOND;
const PAUSE_CHECK_US = US_PER_SECOND / 10;

/** One instance from its start to its end: its warmup, and the watch on its executions. */
export class RunningInstance implements InstanceHost, AsyncDisposable {
  readonly limiterEntry: LimiterEntry | undefined;
  /** Set when it joins the pool. */
  events: InstanceEvents | undefined;
  /** Why it ended, if it was not asked to. */
  death: StatusError | undefined;
  readonly #parts: InstanceParts;
  readonly #watchdog: Watchdog;
  #worker: Instance | undefined;
  #pauseCheck: Timer | undefined;
  #contended = false;
  #awaitsWorker = false;
  /** Counts the ends of executions, and the reports of steps. */
  #advances = 0;
  #changed: Deferred | undefined;

  private constructor(parts: InstanceParts) {
    this.#parts = parts;
    this.limiterEntry = parts.limiterEntry;
    const limitUs = parts.executeTimeoutUs || LONG_EXECUTION_US;
    this.#watchdog = new Watchdog(parts.clock, limitUs, () => void this.#overdue());
  }

  /** Starts the instance and warms it up. A failure leaves nothing. */
  static async start(
    launch: (host: InstanceHost) => Promise<Instance>,
    samples: readonly WarmupSample[],
    parts: InstanceParts,
    abort: AbortSignal,
  ): Promise<RunningInstance> {
    const running = new RunningInstance(parts);
    const worker = await launch(running);
    running.#worker = worker;
    try {
      abort.throwIfAborted();
      using _listening = onAbort(abort, (reason) => worker.kill(reason));
      for (const sample of samples)
        for (let run = 0; run < sample.count; run++) await running.#warmUp(sample);
      return running;
    } catch (error) {
      await running[Symbol.asyncDispose]();
      throw error;
    }
  }

  get worker(): Instance {
    return this.#worker as Instance;
  }

  get executions(): readonly Execution[] {
    return this.worker.executions;
  }

  /** Of the running execution, less its pauses. */
  get executionAgeUs(): number {
    return this.#watchdog.ageUs;
  }

  get isBusy(): boolean {
    return !this.death && (this.executions.length > 0 || this.worker.openCalls > 0);
  }

  execute(batch: Batch): void {
    if (!this.#isRunning && !this.#awaitsWorker) this.#watchdog.start();
    this.worker.execute(batch);
  }

  /** Resolves once it has no work. The caller gives it no more. */
  async idle(): Promise<void> {
    while (this.isBusy) {
      this.#changed ??= new Deferred();
      await this.#changed.promise;
    }
  }

  /** Says that some of its work may have ended. */
  progressed(): void {
    this.#changed?.resolve();
    this.#changed = undefined;
  }

  executed(batch: Batch, times: ExecutionTimes | undefined): void {
    this.#advanced();
    this.pausedChanged();
    this.events?.executed(batch, times);
    this.progressed();
  }

  hasQueuedCalls(): boolean {
    return this.events?.hasQueuedCalls() ?? false;
  }

  stepped(): void {
    if (!this.#worker) return;
    this.#advanced();
    if (this.#worker.steps?.hasRoom) this.events?.hasRoom();
  }

  /**
   * A paused stream may hold up its execution. That time is not the model's, and it must not keep other
   * requests waiting. Those come by many ways, so they are looked for at intervals while the pause lasts.
   */
  pausedChanged(): void {
    if (!this.#parts.decoupled) return;
    const { executions } = this;
    const paused = executions[0]?.batch.some(isPaused) === true;
    this.#watchdog.setPaused(paused);
    const contended =
      paused && (executions.length > 1 || this.hasQueuedCalls() || !!this.limiterEntry?.isContended);
    if (contended !== this.#contended) this.worker.setContended?.(contended);
    this.#contended = contended;
    if (!paused) return;
    this.#pauseCheck ??= this.#parts.clock.after(PAUSE_CHECK_US, () => {
      this.#pauseCheck = undefined;
      this.pausedChanged();
    });
  }

  reschedule(call: Call): void {
    if (this.events) this.events.reschedule(call);
    else call.respond(undefined, true); // A warmup request runs once.
  }

  lendResources(): Disposable {
    return this.limiterEntry?.lend() ?? once(() => {});
  }

  workerDied(cause: StatusError): void {
    this.events?.workerDied(cause);
  }

  async move(
    hasDied: boolean,
    abort: AbortSignal,
    job: (abort: AbortSignal) => Promise<void>,
  ): Promise<void> {
    this.#awaitsWorker = hasDied;
    if (hasDied) this.#watchdog.stop();
    await this.#parts.withinLoadLimit(abort, job);
    this.#awaitsWorker = false;
    if (this.executions.length > 0) this.#watchdog.start();
    this.events?.moved(hasDied);
  }

  died(cause: StatusError, unstarted: readonly Batch[]): void {
    this.death = cause;
    this.#watchdog.stop();
    if (this.events) this.events.died(cause, unstarted);
    else for (const call of unstarted.flat()) call.fail(cause);
    this.progressed();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.worker[Symbol.asyncDispose]();
    this.#watchdog[Symbol.dispose]();
    this.#pauseCheck?.cancel();
  }

  /** A step counts as an execution, so that a timeout finds a worker that hangs in one. */
  get #isRunning(): boolean {
    return this.executions.length > 0 || this.worker.steps?.isWorking === true;
  }

  #advanced(): void {
    this.#advances += 1;
    if (this.#isRunning) this.#watchdog.start();
    else this.#watchdog.stop();
  }

  async #overdue(): Promise<void> {
    const { log, label, executeTimeoutUs } = this.#parts;
    const advances = this.#advances;
    const stack = await this.worker.stackTrace();
    if (this.#advances !== advances || this.death || this.#awaitsWorker) return;
    if (executeTimeoutUs === 0) {
      log.warn(
        `${label} has been in one execution for ${LONG_EXECUTION_US / US_PER_SECOND} s. To have an instance ` +
          `replaced when it hangs, set the parameter despina.execute_timeout_secs.\n${stack}`,
      );
      return;
    }
    const problem = `${label} did not finish an execution within its timeout of ${executeTimeoutUs / US_PER_SECOND} s`;
    log.error(`${problem}, and is killed\n${stack}`);
    this.worker.kill(new StatusError("INTERNAL", problem));
  }

  async #warmUp({ name, requests }: WarmupSample): Promise<void> {
    let error = this.death;
    const respond = (response: InferResponse | undefined): void => {
      error ??= response?.error;
      discard(response);
      this.progressed();
    };
    if (!error) this.execute(requests.map((request) => new Call(request, { respond })));
    await this.idle();
    error ??= this.death;
    if (error) throw invalid(`failed to run warmup sample ${quote(name)}: ${error.message}`);
  }
}

function isPaused(call: Call): boolean {
  return call.paused && !call.cancelled && !call.ended;
}
