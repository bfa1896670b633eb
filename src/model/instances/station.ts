import { type Timer, US_PER_SECOND } from "../../base/clock.ts";
import { Scope } from "../../base/scope.ts";
import { quote, type StatusError, toStatus, unavailable } from "../../base/status.ts";
import type { InstancePlan } from "../../config/instances.ts";
import type { Claimant, Seat } from "../../limiter/seat.ts";
import { withinLoadLimit } from "../load-limit.ts";
import type { ModelParts } from "../parts.ts";
import type { Life } from "./life.ts";

/** The pool, as its stations see it. */
export interface StationHost {
  readonly modelName: string;
  startLife(plan: InstancePlan, seat: Seat | undefined, abort: AbortSignal): Promise<Life>;
  hasWork(life: Life): boolean;
  servesCaller(): boolean;
  feed(life: Life): void;
  /** The replacement of a dead instance has started, or has failed to. */
  restarted(station: Station, failure: StatusError | undefined): void;
}

/** An instance that lasted this long did not die of a crash loop. */
const STABLE_AFTER_US = 10 * US_PER_SECOND;
const FIRST_BACK_OFF_US = US_PER_SECOND / 4;
const LONGEST_BACK_OFF_US = 30 * US_PER_SECOND;
const CRASH_LOOP_STRIKES = 3;

/** The place of one planned instance. It owns the rate-limiter entry, and replaces an instance that dies. */
export class Station implements Claimant, AsyncDisposable {
  readonly plan: InstancePlan;
  /** Undefined between a death and its replacement. */
  life: Life | undefined;
  /** Why it is in a crash loop, if it is. */
  crashLoop: StatusError | undefined;
  readonly #host: StationHost;
  readonly #parts: ModelParts;
  readonly #owned = new Scope();
  readonly #stopping = new AbortController();
  readonly #seat: Seat | undefined;
  #startedUs = 0;
  #strikes = 0;
  #backOff: Timer | undefined;
  #restart: Promise<void> | undefined;

  private constructor(plan: InstancePlan, host: StationHost, parts: ModelParts) {
    this.plan = plan;
    this.#host = host;
    this.#parts = parts;
    // The entry is taken first so that it goes last: a finalizing instance may still hold its resources.
    this.#seat = plan.passive ? undefined : parts.limiter?.join(plan, this);
    this.#owned.defer(() => this.#seat?.[Symbol.dispose]());
    this.#owned.defer(() => this.#endLife());
  }

  static async start(
    plan: InstancePlan,
    host: StationHost,
    parts: ModelParts,
    abort: AbortSignal,
  ): Promise<Station> {
    const station = new Station(plan, host, parts);
    try {
      await station.#startLife(abort);
      return station;
    } catch (error) {
      await station[Symbol.asyncDispose]();
      throw error;
    }
  }

  hasWork(): boolean {
    return this.life !== undefined && this.#host.hasWork(this.life);
  }

  servesCaller(): boolean {
    return this.#host.servesCaller();
  }

  granted(): void {
    this.#host.feed(this.life as Life);
  }

  /** Its instance has died. The first replacement starts at once; each after it waits twice as long. */
  replace(cause: StatusError): void {
    const dead = this.life;
    this.life = undefined;
    if (this.#parts.clock.nowUs() - this.#startedUs >= STABLE_AFTER_US) this.#strikes = 0;
    if (++this.#strikes >= CRASH_LOOP_STRIKES) this.crashLoop = cause;
    this.#restart = dead?.[Symbol.asyncDispose]();
    this.#restartLater();
    this.#seat?.release();
  }

  stopRestarting(): void {
    this.#backOff?.cancel();
    this.#stopping.abort(unavailable(`model ${quote(this.#host.modelName)} is being unloaded`));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#owned[Symbol.asyncDispose]();
  }

  async #endLife(): Promise<void> {
    this.stopRestarting();
    await this.#restart;
    await this.life?.[Symbol.asyncDispose]();
  }

  async #startLife(abort: AbortSignal): Promise<void> {
    this.life = await withinLoadLimit(`instance ${quote(this.plan.name)}`, this.#parts, abort, (signal) =>
      this.#host.startLife(this.plan, this.#seat, signal),
    );
    this.#startedUs = this.#parts.clock.nowUs();
  }

  #restartLater(): void {
    if (this.#stopping.signal.aborted) return;
    const delayUs =
      this.#strikes < 2 ? 0 : Math.min(FIRST_BACK_OFF_US * 2 ** (this.#strikes - 2), LONGEST_BACK_OFF_US);
    this.#backOff = this.#parts.clock.after(delayUs, () => {
      this.#restart = this.#restartAfter(this.#restart);
    });
  }

  async #restartAfter(previous: Promise<void> | undefined): Promise<void> {
    await previous;
    try {
      await this.#startLife(this.#stopping.signal);
      this.crashLoop = undefined;
    } catch (error) {
      this.crashLoop = toStatus(error);
      this.#strikes += 1;
      this.#restartLater();
    }
    if (!this.#stopping.signal.aborted) this.#host.restarted(this, this.crashLoop);
  }
}
