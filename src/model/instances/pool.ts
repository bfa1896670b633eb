import { isDeepStrictEqual } from "node:util";
import { within } from "../../base/clock.ts";
import { quote, type StatusError, unavailable } from "../../base/status.ts";
import { type InstancePlan, instancePlans } from "../../config/instances.ts";
import type { Call } from "../../contract/call.ts";
import type { SequenceId } from "../../contract/inference.ts";
import type { Scheduler } from "../../contract/scheduler.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { WorkMeter } from "../gate/muted-meter.ts";
import type { ModelParts } from "../parts.ts";
import type { Runner } from "../runner.ts";
import { allOrNone, type Staged } from "../staged.ts";
import { Dispatcher } from "./dispatcher.ts";
import type { Launcher } from "./launcher.ts";
import type { RunningInstance } from "./running-instance.ts";
import { InstanceSupervisor, type SupervisorHost } from "./supervisor.ts";

export interface Death {
  readonly instance: string;
  /** In milliseconds since 1970. */
  readonly atMs: number;
  readonly cause: string;
}

/** The instances of one generation. */
export class InstancePool implements Runner, AsyncDisposable {
  readonly dispatcher: Dispatcher;
  /** Set once a replacement may run other code than was loaded. The next load then keeps nothing of the pool. */
  caveat: string | undefined;
  lastDeath: Death | undefined;
  /** Those under way. */
  #fileChecks = 0;
  readonly #name: string;
  readonly #launcher: Launcher;
  readonly #scheduler: Scheduler;
  readonly #meter: WorkMeter;
  readonly #parts: ModelParts;
  readonly #supervisors = new Set<InstanceSupervisor>();
  /** Those that a resize has dropped, until they are gone. */
  readonly #leaving = new Map<InstanceSupervisor, Promise<void>>();
  /** Those of them that had no work and no sequence when they were dropped. */
  readonly #leavingIdle = new Set<InstanceSupervisor>();
  #cutShortFor: StatusError | undefined;

  constructor(name: string, launcher: Launcher, scheduler: Scheduler, meter: WorkMeter, parts: ModelParts) {
    this.#name = name;
    this.#launcher = launcher;
    this.#scheduler = scheduler;
    this.#meter = meter;
    this.#parts = parts;
    this.dispatcher = new Dispatcher(name, scheduler, meter, parts);
  }

  get fault(): string | undefined {
    if (this.dispatcher.serving.length > 0) return undefined;
    return this.#outage()?.message ?? "its instances have died, and are being replaced";
  }

  /** The pid is undefined between an instance's death and its replacement. */
  instances(): {
    readonly plan: InstancePlan;
    readonly pid: number | undefined;
    readonly memoryShare: number;
  }[] {
    return this.#allSupervisors().map(({ plan, running }) => ({
      plan,
      pid: running?.worker.pid,
      memoryShare: running?.worker.memoryShare ?? 1,
    }));
  }

  pids(): number[] {
    return this.#allSupervisors().flatMap(({ running }) => (running ? [running.worker.pid] : []));
  }

  memoryShares(): number[] {
    return this.instances().flatMap(({ pid, memoryShare }) => (pid === undefined ? [] : [memoryShare]));
  }

  /** Of the oldest running execution, less its pauses. */
  executionAgeUs(): number {
    return Math.max(0, ...this.#allSupervisors().map(({ running }) => running?.executionAgeUs ?? 0));
  }

  /** Starts the instances that the configuration adds. Nothing else changes until the commit. */
  async resize(config: ModelConfig, abort: AbortSignal): Promise<Staged> {
    const { added, dropped } = compare([...this.#supervisors], instancePlans(config));
    const host = this.#hostFor(config);
    const started = await allOrNone(
      added.map((plan) => InstanceSupervisor.start(plan, host, this.#parts, abort)),
    );
    return {
      commit: () => {
        for (const supervisor of started.splice(0)) {
          this.#supervisors.add(supervisor);
          this.#connect(supervisor);
        }
        for (const supervisor of dropped) this.#supervisors.delete(supervisor);
        for (const supervisor of dropped) this.#leaving.set(supervisor, this.#retire(supervisor));
      },
      [Symbol.asyncDispose]: async () => {
        await Promise.all(started.splice(0).map((supervisor) => supervisor[Symbol.asyncDispose]()));
      },
    };
  }

  async idleInstancesGone(): Promise<void> {
    await Promise.all(Array.from(this.#leavingIdle, (supervisor) => this.#leaving.get(supervisor)));
  }

  /** True also while a replacement serves whose files are still being compared. */
  get mayBeMixed(): boolean {
    return this.caveat !== undefined || this.#fileChecks > 0;
  }

  run(call: Call): void {
    const outage = this.dispatcher.serving.length === 0 ? this.#outage() : undefined;
    if (outage) throw outage;
    this.dispatcher.enqueue(call);
  }

  ended(call: Call): void {
    this.dispatcher.ended(call);
    if (this.#leaving.size > 0) for (const { running } of this.#leaving.keys()) running?.progressed();
  }

  hasOpenSequence(id: SequenceId): boolean {
    return this.#scheduler.isOpen(id);
  }

  hasShadowSequence(id: SequenceId): boolean {
    return this.#scheduler.isOpenForShadow?.(id) ?? false;
  }

  /** One, or all. */
  endShadowSequences(id?: SequenceId): void {
    this.#scheduler.endShadowSequences?.(id);
  }

  async isReady(): Promise<boolean> {
    const verdicts = await Promise.all(this.dispatcher.serving.map(({ worker }) => worker.isReady()));
    return verdicts.length > 0 && verdicts.every(Boolean);
  }

  cutShort(cause: StatusError): void {
    for (const supervisor of this.#allSupervisors()) {
      supervisor.stopRestarting();
      if (!supervisor.running) continue;
      this.dispatcher.stopFeeding(supervisor.running);
      if (supervisor.running.isBusy) supervisor.running.worker.kill(cause);
    }
    this.#cutShortFor = cause;
    this.#scheduler.failAll(cause);
  }

  /** The scheduler stops; then each instance finalizes, is reaped, and only then leaves the rate limiter. */
  async [Symbol.asyncDispose](): Promise<void> {
    for (const running of this.dispatcher.serving) this.dispatcher.stopFeeding(running);
    this.#scheduler[Symbol.dispose]();
    const ending = [...this.#supervisors].map((supervisor) => supervisor[Symbol.asyncDispose]());
    await Promise.all([...ending, ...this.#leaving.values()]);
  }

  #allSupervisors(): InstanceSupervisor[] {
    return [...this.#supervisors, ...this.#leaving.keys()];
  }

  #hostFor(config: ModelConfig): SupervisorHost {
    const { dispatcher } = this;
    return {
      modelName: this.#name,
      startInstance: (plan, limiterEntry, abort) => this.#launcher.start(config, plan, limiterEntry, abort),
      hasWork: (running) => dispatcher.hasWork(running),
      servesCaller: () => dispatcher.servesCaller,
      feed: (running) => dispatcher.feed(running),
      restarted: (supervisor, failure) => this.#restarted(supervisor, failure),
    };
  }

  #connect(supervisor: InstanceSupervisor): void {
    const running = supervisor.running as RunningInstance;
    const { dispatcher } = this;
    running.events = {
      executed: (batch, times) => dispatcher.executed(running, batch, times),
      reschedule: (call) => dispatcher.reschedule(call),
      hasQueuedCalls: () => dispatcher.hasQueuedCalls(running),
      hasRoom: () => dispatcher.pump(),
      workerDied: (cause) => this.#noteDeath(supervisor, cause),
      moved: (hasDied) => this.#replaced(supervisor, hasDied),
      died: (cause, unstarted) => {
        this.#died(supervisor, cause);
        dispatcher.remove(running, cause, unstarted);
        this.#failQueueOnOutage();
      },
    };
    if (running.death)
      this.#died(supervisor, running.death); // It died while its siblings were starting.
    else if (!supervisor.plan.passive) dispatcher.add(running);
  }

  #died(supervisor: InstanceSupervisor, cause: StatusError): void {
    if (!this.#cutShortFor)
      this.#parts.log.error(`instance ${quote(supervisor.plan.name)} has ended: ${cause.message}`);
    this.#noteDeath(supervisor, cause);
    supervisor.replace(cause);
  }

  #noteDeath({ plan }: InstanceSupervisor, cause: StatusError): void {
    this.lastDeath = { instance: plan.name, atMs: Date.now(), cause: cause.message };
  }

  #restarted(supervisor: InstanceSupervisor, failure: string | undefined): void {
    if (failure !== undefined) {
      const instance = this.#labelOf(supervisor);
      this.#parts.log.error(`${instance} could not be replaced, and will be tried again: ${failure}`);
    } else {
      this.#replaced(supervisor, true);
      this.#connect(supervisor);
    }
    this.#failQueueOnOutage();
  }

  #replaced(supervisor: InstanceSupervisor, hasDied: boolean): void {
    const instance = this.#labelOf(supervisor);
    if (hasDied) {
      this.#parts.log.info(`${instance} has been replaced`);
      this.#meter.restarted();
    }
    void this.#checkFiles(instance);
  }

  #labelOf({ plan }: InstanceSupervisor): string {
    return `instance ${quote(plan.name)} of model ${quote(this.#name)}`;
  }

  /** The replacement serves all the same: many models write to their own folder, and they must heal too. */
  async #checkFiles(instance: string): Promise<void> {
    if (this.caveat) return;
    this.#fileChecks += 1;
    const hasChanged = await this.#launcher.files.filesChanged();
    this.#fileChecks -= 1;
    if (!hasChanged) return;
    this.caveat =
      `${instance} was restarted from files that have changed since the load, so it may run other code or ` +
      "weights than were loaded. Load the model again, or restart the server.";
    this.#parts.log.warn(this.caveat);
  }

  /** Requests wait for a replacement, but not for one that is unlikely to come. */
  #failQueueOnOutage(): void {
    const outage = this.#cutShortFor ?? (this.dispatcher.serving.length === 0 ? this.#outage() : undefined);
    if (outage) this.#scheduler.failAll(outage);
  }

  /** Why no instance can be expected soon, if none can. */
  #outage(): StatusError | undefined {
    const active = [...this.#supervisors].filter(({ plan }) => !plan.passive);
    if (active.some(({ crashLoop }) => crashLoop === undefined)) return undefined;
    const cause = active[0]?.crashLoop;
    const model = `model ${quote(this.#name)}`;
    return unavailable(
      cause !== undefined
        ? `${model} has no live instance, because they keep failing: ${cause}`
        : `${model} has only passive instances, which take no requests. Remove 'passive'.`,
    );
  }

  /** A dropped instance keeps its sequences and finishes its work. */
  async #retire(supervisor: InstanceSupervisor): Promise<void> {
    const { clock, drainTimeoutUs } = this.#parts;
    const { running } = supervisor;
    supervisor.stopRestarting();
    if (running) {
      if (!running.isBusy && !this.#scheduler.hasSequencesOn?.(running)) this.#leavingIdle.add(supervisor);
      const cause = unavailable(
        `instance ${quote(supervisor.plan.name)} was removed before its work had ended. Retry.`,
      );
      const drained = this.#scheduler.drainInstance(running).then(() => {
        this.dispatcher.stopFeeding(running);
        return running.idle();
      });
      if (!(await within(clock, drainTimeoutUs, drained)) && running.isBusy) {
        this.dispatcher.stopFeeding(running);
        running.worker.kill(cause);
        await running.idle();
      }
      this.dispatcher.remove(running, cause, []);
    }
    this.#failQueueOnOutage(); // It may have been the last that could serve.
    await supervisor[Symbol.asyncDispose]();
    this.#leaving.delete(supervisor);
    this.#leavingIdle.delete(supervisor);
  }
}

/** An instance stays if a plan differs from its own in name at most. */
function compare(
  supervisors: InstanceSupervisor[],
  plans: readonly InstancePlan[],
): { added: InstancePlan[]; dropped: InstanceSupervisor[] } {
  const claim = (plan: InstancePlan, anyName: boolean): boolean => {
    const index = supervisors.findIndex((each) =>
      isDeepStrictEqual(anyName ? { ...each.plan, name: plan.name } : each.plan, plan),
    );
    if (index >= 0) supervisors.splice(index, 1);
    return index >= 0;
  };
  const added = plans.filter((plan) => !claim(plan, false)).filter((plan) => !claim(plan, true));
  return { added, dropped: supervisors };
}
