import { onAbort } from "../../base/abort.ts";
import { type Clock, type Timer, US_PER_SECOND } from "../../base/clock.ts";
import { Deferred } from "../../base/deferred.ts";
import type { Log } from "../../base/log.ts";
import { Queue } from "../../base/queue.ts";
import { once } from "../../base/scope.ts";
import { invalid, quote, StatusError } from "../../base/status.ts";
import type { Instance, InstanceHost } from "../../contract/backend.ts";
import { Call, type ExecutionTimes } from "../../contract/call.ts";
import { discard, type InferResponse } from "../../contract/inference.ts";
import type { LimiterEntry } from "../../limiter/entry.ts";
import type { WarmupSample } from "./warmup.ts";

type Batch = readonly Call[];

/** Hears of an instance while it serves. */
export interface InstanceEvents {
  executed(running: RunningInstance, batch: Batch, times: ExecutionTimes | undefined): void;
  reschedule(call: Call): void;
  died(running: RunningInstance, cause: StatusError, unstarted: readonly Batch[]): void;
}

export interface InstanceParts {
  readonly clock: Clock;
  readonly log: Log;
  /** For messages: "instance 'a_0' of model 'a'". */
  readonly label: string;
  readonly limiterEntry: LimiterEntry | undefined;
  /** 0 is none. */
  readonly executeTimeoutUs: number;
}

/** One instance from its start to its end, and the batches that it has been given. */
export class RunningInstance implements InstanceHost, AsyncDisposable {
  readonly limiterEntry: LimiterEntry | undefined;
  /** The first is running; the rest were sent ahead. */
  readonly batches = new Queue<Batch>();
  /** Set when it joins the pool. */
  events: InstanceEvents | undefined;
  /** Why it ended, if it was not asked to. */
  death: StatusError | undefined;
  readonly #parts: InstanceParts;
  #instance: Instance | undefined;
  #watchdog: Timer | undefined;
  #changed: Deferred | undefined;

  private constructor(parts: InstanceParts) {
    this.#parts = parts;
    this.limiterEntry = parts.limiterEntry;
  }

  /** Starts the instance and warms it up. A failure leaves nothing. */
  static async start(
    launch: (host: InstanceHost) => Promise<Instance>,
    samples: readonly WarmupSample[],
    parts: InstanceParts,
    abort: AbortSignal,
  ): Promise<RunningInstance> {
    const running = new RunningInstance(parts);
    const instance = await launch(running);
    running.#instance = instance;
    try {
      abort.throwIfAborted();
      using _listening = onAbort(abort, (reason) => instance.kill(reason));
      for (const sample of samples)
        for (let run = 0; run < sample.count; run++) await running.#warmUp(sample);
      return running;
    } catch (error) {
      await running[Symbol.asyncDispose]();
      throw error;
    }
  }

  get instance(): Instance {
    return this.#instance as Instance;
  }

  get isBusy(): boolean {
    return !this.death && (this.batches.size > 0 || this.instance.openCalls > 0);
  }

  execute(batch: Batch): void {
    this.batches.push(batch);
    if (this.batches.size === 1) this.#watch();
    this.instance.execute(batch);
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
    this.batches.shift();
    this.#watch();
    this.events?.executed(this, batch, times);
    this.progressed();
  }

  reschedule(call: Call): void {
    if (this.events) this.events.reschedule(call);
    else call.respond(undefined, true); // A warmup request runs once.
  }

  lendResources(): Disposable {
    return this.limiterEntry?.lend() ?? once(() => {});
  }

  died(cause: StatusError, unstarted: readonly Batch[]): void {
    this.death = cause;
    while (this.batches.shift());
    this.#watch();
    if (this.events) this.events.died(this, cause, unstarted);
    else for (const call of unstarted.flat()) call.fail(cause);
    this.progressed();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.instance[Symbol.asyncDispose]();
    this.#watchdog?.cancel();
  }

  /** Times the batch that is running now, if one is. */
  #watch(): void {
    const { clock, executeTimeoutUs } = this.#parts;
    if (executeTimeoutUs === 0) return;
    this.#watchdog?.cancel();
    const batch = this.batches.first?.item;
    this.#watchdog = batch && clock.after(executeTimeoutUs, () => void this.#killIfStillRunning(batch));
  }

  async #killIfStillRunning(batch: Batch): Promise<void> {
    const { log, label, executeTimeoutUs } = this.#parts;
    const stack = await this.instance.stackTrace();
    if (this.batches.first?.item !== batch) return;
    const problem = `${label} did not finish an execution within its timeout of ${executeTimeoutUs / US_PER_SECOND} s`;
    log.error(`${problem}, and is killed\n${stack}`.trim());
    this.instance.kill(new StatusError("INTERNAL", problem));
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
