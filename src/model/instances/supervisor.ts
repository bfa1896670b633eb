import { type Timer, US_PER_SECOND } from "../../base/clock.ts";
import { Scope } from "../../base/scope.ts";
import { messageOf, quote, type StatusError, unavailable } from "../../base/status.ts";
import type { InstancePlan } from "../../config/instances.ts";
import { BROKEN_CONTEXT } from "../../contract/backend.ts";
import type { Claimant, LimiterEntry } from "../../limiter/entry.ts";
import { withinLoadLimit } from "../load-limit.ts";
import type { ModelParts } from "../parts.ts";
import type { RunningInstance } from "./running-instance.ts";

/** The pool, as its supervisors see it. */
export interface SupervisorHost {
  readonly modelName: string;
  startInstance(
    plan: InstancePlan,
    limiterEntry: LimiterEntry | undefined,
    abort: AbortSignal,
  ): Promise<RunningInstance>;
  hasWork(running: RunningInstance): boolean;
  servesCaller(): boolean;
  feed(running: RunningInstance): void;
  /** The replacement of a dead instance has started, or has failed to. */
  restarted(supervisor: InstanceSupervisor, failure: string | undefined): void;
}

/** An instance that lasted this long did not die of a crash loop. */
const STABLE_AFTER_US = 10 * US_PER_SECOND;
const FIRST_BACK_OFF_US = US_PER_SECOND / 4;
const LONGEST_BACK_OFF_US = 30 * US_PER_SECOND;
const CRASH_LOOP_FAILURES = 3;

/** Keeps one planned instance running. It owns the rate-limiter entry, and replaces an instance that dies. */
export class InstanceSupervisor implements Claimant, AsyncDisposable {
  readonly plan: InstancePlan;
  /** Undefined between a death and its replacement. */
  running: RunningInstance | undefined;
  /** Why it is in a crash loop, if it is. Not the error, whose stack would keep the dead worker. */
  crashLoop: string | undefined;
  readonly #host: SupervisorHost;
  readonly #parts: ModelParts;
  readonly #owned = new Scope();
  readonly #stopping = new AbortController();
  readonly #limiterEntry: LimiterEntry | undefined;
  #startedUs = 0;
  #failures = 0;
  #backOff: Timer | undefined;
  #restart: Promise<void> | undefined;

  private constructor(plan: InstancePlan, host: SupervisorHost, parts: ModelParts) {
    this.plan = plan;
    this.#host = host;
    this.#parts = parts;
    // The entry is taken first so that it goes last: a finalizing instance may still hold its resources.
    this.#limiterEntry = plan.passive ? undefined : parts.limiter?.join(plan, this);
    this.#owned.defer(() => this.#limiterEntry?.[Symbol.dispose]());
    this.#owned.defer(() => this.#endInstance());
  }

  static async start(
    plan: InstancePlan,
    host: SupervisorHost,
    parts: ModelParts,
    abort: AbortSignal,
  ): Promise<InstanceSupervisor> {
    const supervisor = new InstanceSupervisor(plan, host, parts);
    try {
      await supervisor.#startInstance(abort);
      return supervisor;
    } catch (error) {
      await supervisor[Symbol.asyncDispose]();
      throw error;
    }
  }

  hasWork(): boolean {
    return this.running !== undefined && this.#host.hasWork(this.running);
  }

  servesCaller(): boolean {
    return this.#host.servesCaller();
  }

  granted(): void {
    this.#host.feed(this.running as RunningInstance);
  }

  /** Its instance has died. The first replacement starts at once; each after it waits twice as long. */
  replace(cause: StatusError): void {
    const dead = this.running;
    this.running = undefined;
    const wasStable = this.#parts.clock.nowUs() - this.#startedUs >= STABLE_AFTER_US;
    if (wasStable || cause.message.includes(BROKEN_CONTEXT)) this.#failures = 0;
    if (++this.#failures >= CRASH_LOOP_FAILURES) this.crashLoop = cause.message;
    this.#restart = dead?.[Symbol.asyncDispose]();
    this.#restartLater();
    this.#limiterEntry?.release();
  }

  stopRestarting(): void {
    this.#backOff?.cancel();
    this.#stopping.abort(unavailable(`model ${quote(this.#host.modelName)} is being unloaded`));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#owned[Symbol.asyncDispose]();
  }

  async #endInstance(): Promise<void> {
    this.stopRestarting();
    await this.#restart;
    await this.running?.[Symbol.asyncDispose]();
  }

  async #startInstance(abort: AbortSignal): Promise<void> {
    this.running = await withinLoadLimit(`instance ${quote(this.plan.name)}`, this.#parts, abort, (signal) =>
      this.#host.startInstance(this.plan, this.#limiterEntry, signal),
    );
    this.#startedUs = this.#parts.clock.nowUs();
  }

  #restartLater(): void {
    if (this.#stopping.signal.aborted) return;
    const delayUs =
      this.#failures < 2 ? 0 : Math.min(FIRST_BACK_OFF_US * 2 ** (this.#failures - 2), LONGEST_BACK_OFF_US);
    this.#backOff = this.#parts.clock.after(delayUs, () => {
      this.#restart = this.#restartAfter(this.#restart);
    });
  }

  async #restartAfter(previous: Promise<void> | undefined): Promise<void> {
    await previous;
    try {
      await this.#startInstance(this.#stopping.signal);
      this.crashLoop = undefined;
    } catch (error) {
      this.crashLoop = messageOf(error);
      this.#failures += 1;
      this.#restartLater();
    }
    if (!this.#stopping.signal.aborted) this.#host.restarted(this, this.crashLoop);
  }
}
