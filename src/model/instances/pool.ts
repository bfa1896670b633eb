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
import type { Life } from "./life.ts";
import { Station, type StationHost } from "./station.ts";

/** The instances of one generation. */
export class InstancePool implements Runner, AsyncDisposable {
  readonly dispatcher: Dispatcher;
  /** Set once a replacement may run other code than was loaded. The next load then keeps nothing of the pool. */
  caveat: string | undefined;
  readonly #name: string;
  readonly #launcher: Launcher;
  readonly #scheduler: Scheduler;
  readonly #meter: WorkMeter;
  readonly #parts: ModelParts;
  readonly #stations = new Set<Station>();
  /** Those that a resize has dropped, until they are gone. */
  readonly #leaving = new Map<Station, Promise<void>>();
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
    if (this.dispatcher.lives.length > 0) return undefined;
    return this.#outage()?.message ?? "its instances have died, and are being replaced";
  }

  /** The pid is undefined between an instance's death and its replacement. */
  instances(): { readonly plan: InstancePlan; readonly pid: number | undefined }[] {
    return this.#allStations().map(({ plan, life }) => ({ plan, pid: life?.instance.pid }));
  }

  pids(): number[] {
    return this.#allStations().flatMap(({ life }) => (life ? [life.instance.pid] : []));
  }

  /** Starts the instances that the configuration adds. Nothing else changes until the commit. */
  async resize(config: ModelConfig, abort: AbortSignal): Promise<Staged> {
    const { added, dropped } = compare([...this.#stations], instancePlans(config));
    const host = this.#hostFor(config);
    const started = await allOrNone(added.map((plan) => Station.start(plan, host, this.#parts, abort)));
    return {
      commit: () => {
        for (const station of started.splice(0)) {
          this.#stations.add(station);
          this.#enlist(station);
        }
        for (const station of dropped) this.#stations.delete(station);
        for (const station of dropped) this.#leaving.set(station, this.#retire(station));
      },
      [Symbol.asyncDispose]: async () => {
        await Promise.all(started.splice(0).map((station) => station[Symbol.asyncDispose]()));
      },
    };
  }

  run(call: Call): void {
    const outage = this.dispatcher.lives.length === 0 ? this.#outage() : undefined;
    if (outage) throw outage;
    this.dispatcher.enqueue(call);
  }

  ended(call: Call): void {
    this.dispatcher.ended(call);
    if (this.#leaving.size > 0) for (const { life } of this.#leaving.keys()) life?.progressed();
  }

  hasOpenSequence(id: SequenceId): boolean {
    return this.#scheduler.isOpen(id);
  }

  async isReady(): Promise<boolean> {
    const opinions = await Promise.all(this.dispatcher.lives.map(({ instance }) => instance.isReady()));
    return opinions.length > 0 && opinions.every(Boolean);
  }

  cutShort(cause: StatusError): void {
    for (const station of this.#allStations()) {
      station.stopRestarting();
      if (!station.life) continue;
      this.dispatcher.withhold(station.life);
      if (station.life.isBusy) station.life.instance.kill(cause);
    }
    this.#cutShortFor = cause;
    this.#scheduler.failAll(cause);
  }

  /** The scheduler stops; then each instance finalizes, is reaped, and only then leaves the rate limiter. */
  async [Symbol.asyncDispose](): Promise<void> {
    for (const life of this.dispatcher.lives) this.dispatcher.withhold(life);
    this.#scheduler[Symbol.dispose]();
    const ending = [...this.#stations].map((station) => station[Symbol.asyncDispose]());
    await Promise.all([...ending, ...this.#leaving.values()]);
  }

  #allStations(): Station[] {
    return [...this.#stations, ...this.#leaving.keys()];
  }

  #hostFor(config: ModelConfig): StationHost {
    const { dispatcher } = this;
    return {
      modelName: this.#name,
      startLife: (plan, seat, abort) => this.#launcher.start(config, plan, seat, abort),
      hasWork: (life) => dispatcher.hasWork(life),
      servesCaller: () => dispatcher.servesCaller,
      feed: (life) => dispatcher.feed(life),
      restarted: (station, failure) => this.#restarted(station, failure),
    };
  }

  #enlist(station: Station): void {
    const life = station.life as Life;
    const { dispatcher } = this;
    life.events = {
      executed: (_, batch, times) => dispatcher.executed(life, batch, times),
      reschedule: (call) => dispatcher.reschedule(call),
      died: (_, cause, unstarted) => {
        this.#died(station, cause);
        dispatcher.remove(life, cause, unstarted);
        this.#failIfHopeless();
      },
    };
    if (life.death)
      this.#died(station, life.death); // It died while its siblings were starting.
    else if (!station.plan.passive) dispatcher.add(life);
  }

  #died(station: Station, cause: StatusError): void {
    if (!this.#cutShortFor)
      this.#parts.log.error(`instance ${quote(station.plan.name)} has ended: ${cause.message}`);
    station.replace(cause);
  }

  #restarted(station: Station, failure: StatusError | undefined): void {
    const instance = `instance ${quote(station.plan.name)} of model ${quote(this.#name)}`;
    if (failure) {
      this.#parts.log.error(`${instance} could not be replaced, and will be tried again: ${failure.message}`);
    } else {
      this.#parts.log.info(`${instance} has been replaced`);
      this.#meter.restarted();
      this.#enlist(station);
      void this.#checkFiles(instance);
    }
    this.#failIfHopeless();
  }

  /** The replacement serves all the same: many models write to their own folder, and they must heal too. */
  async #checkFiles(instance: string): Promise<void> {
    if (this.caveat || !(await this.#launcher.files.filesChanged())) return;
    this.caveat =
      `${instance} was restarted from files that have changed since the load, so it may run other code or ` +
      "weights than were loaded. Load the model again, or restart the server.";
    this.#parts.log.warn(this.caveat);
  }

  /** Requests wait for a replacement, but not for one that is unlikely to come. */
  #failIfHopeless(): void {
    const outage = this.#cutShortFor ?? (this.dispatcher.lives.length === 0 ? this.#outage() : undefined);
    if (outage) this.#scheduler.failAll(outage);
  }

  /** Why no instance can be expected soon, if none can. */
  #outage(): StatusError | undefined {
    const active = [...this.#stations].filter(({ plan }) => !plan.passive);
    if (active.some(({ crashLoop }) => !crashLoop)) return undefined;
    const cause = active[0]?.crashLoop;
    const model = `model ${quote(this.#name)}`;
    return unavailable(
      cause
        ? `${model} has no live instance, because they keep failing: ${cause.message}`
        : `${model} has only passive instances, which take no requests. Remove 'passive'.`,
    );
  }

  /** A dropped instance keeps its sequences and finishes its work. */
  async #retire(station: Station): Promise<void> {
    const { clock, drainTimeoutUs } = this.#parts;
    const { life } = station;
    station.stopRestarting();
    if (life) {
      const cause = unavailable(
        `instance ${quote(station.plan.name)} was removed before its work had ended. Retry.`,
      );
      const drained = this.#scheduler.drainInstance(life).then(() => {
        this.dispatcher.withhold(life);
        return life.idle();
      });
      if (!(await within(clock, drainTimeoutUs, drained)) && life.isBusy) {
        this.dispatcher.withhold(life);
        life.instance.kill(cause);
        await life.idle();
      }
      this.dispatcher.remove(life, cause, []);
    }
    this.#failIfHopeless(); // It may have been the last that could serve.
    await station[Symbol.asyncDispose]();
    this.#leaving.delete(station);
  }
}

/** A station stays if a plan differs from its own in name at most. */
function compare(
  stations: Station[],
  plans: readonly InstancePlan[],
): { added: InstancePlan[]; dropped: Station[] } {
  const claim = (plan: InstancePlan, anyName: boolean): boolean => {
    const index = stations.findIndex((each) =>
      isDeepStrictEqual(anyName ? { ...each.plan, name: plan.name } : each.plan, plan),
    );
    if (index >= 0) stations.splice(index, 1);
    return index >= 0;
  };
  const added = plans.filter((plan) => !claim(plan, false)).filter((plan) => !claim(plan, true));
  return { added, dropped: stations };
}
