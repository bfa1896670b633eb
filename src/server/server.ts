import { setTimeout as sleep } from "node:timers/promises";
import { KeyRing } from "../access/keys.ts";
import { systemClock as clock, US_PER_SECOND, within } from "../base/clock.ts";
import { Scope } from "../base/scope.ts";
import type { ServerLog } from "../base/server-log.ts";
import { invalid } from "../base/status.ts";
import { ByteBudget } from "../flow/budget.ts";
import { findGpus } from "../gpu/find.ts";
import { GpuMonitor } from "../gpu/monitor.ts";
import type { Lifecycle } from "../lifecycle/lifecycle.ts";
import { Registry } from "../metrics/registry.ts";
import type { Service } from "../service/api.ts";
import { ClientMemory } from "../service/client-memory.ts";
import { logSettingsService } from "../service/logging.ts";
import { ModelService } from "../service/service.ts";
import { Tracer } from "../tracing/tracer.ts";
import { GcPacer } from "../v8/gc-pacer.ts";
import { Reaper } from "../worker/reaper.ts";
import { openCache } from "./cache.ts";
import { createLifecycle } from "./models.ts";
import { type ServerOptions, takesLoadRequests } from "./options.ts";
import { Ports } from "./ports.ts";
import { openRecorder } from "./recorder.ts";
import { scratchParent } from "./store.ts";
import { summary } from "./summary.ts";
import { VERSION } from "./version.ts";

/** For the last answers to leave, even when the exit timeout has been used up. */
const LEAST_FLUSH_US = US_PER_SECOND / 2;

interface Assembled {
  readonly lifecycle: Lifecycle;
  readonly service: ModelService;
  readonly ports: Ports;
  readonly owned: Scope;
}

/** A whole server: its ports, its service and its models. */
export class Server {
  readonly #options: ServerOptions;
  readonly #log: ServerLog;
  readonly #parts: Assembled;
  #openingLate: Promise<void> | undefined;
  #started = false;
  #stopped: Promise<boolean> | undefined;

  private constructor(options: ServerOptions, log: ServerLog, parts: Assembled) {
    this.#options = options;
    this.#log = log;
    this.#parts = parts;
  }

  /**
   * Binds the ports that it can before any model is loaded, so that a port in use costs no load. Only a server that
   * `ownsProcess` forces garbage collections, which could pause a host program with a large heap. `abort` cuts
   * the search for GPUs short, for a server that will be stopped at once.
   */
  static async listen(
    options: ServerOptions,
    log: ServerLog,
    { ownsProcess = false, abort }: { ownsProcess?: boolean; abort?: AbortSignal } = {},
  ): Promise<Server> {
    await using starting = new Scope();
    const keys = starting.use(await KeyRing.open(options.keyFiles, process.env, { clock, log }));
    const reaper = starting.use(new Reaper(log, scratchParent(options)));
    const registry = new Registry(options.metrics, clock);
    const found = await findGpus({ clock, log, reaper }, abort);
    const gpus = found.map(({ id }) => id);
    const isMeasured = gpus.length > 0 && options.metrics.gpu;
    const monitor = isMeasured ? starting.use(new GpuMonitor(found, { clock, log, reaper })) : undefined;
    const cache = await openCache(options, { clock, log }, starting);
    const keysHaveNames = (): boolean => keys.hasAccounts;
    const gcPacer = ownsProcess ? starting.use(new GcPacer(clock)) : undefined;
    const lifecycle = await createLifecycle(options, {
      clock,
      log,
      registry,
      reaper,
      cache,
      gpus,
      keysHaveNames,
      tornDown: () => gcPacer?.unloaded(),
    });
    keys.sequenceIds.isOpen = (id) =>
      lifecycle.catalog.all().some((entry) => entry.generations().some((each) => each.hasOpenSequence(id)));
    const modelExists = (name: string): boolean =>
      lifecycle.catalog.named(name).some(({ isLoaded }) => isLoaded);
    const tracer = starting.use(await Tracer.start(options.trace, { clock, log, modelExists }));
    const recorder = await openRecorder(options.record, { clock, log }, starting);
    const memory = starting.use(new ClientMemory(options.allowClientShm));
    const budget = new ByteBudget(options.maxQueuedBytes, clock, gcPacer);
    const service = new ModelService(
      { lifecycle, memory, tracer, recorder, clock, log },
      logSettingsService(log),
      {
        name: options.id,
        version: VERSION,
        strictReadiness: options.strictReadiness,
      },
    );
    const controllable = takesLoadRequests(options);
    const consoleSource = options.allowConsole
      ? { lifecycle, registry, clock, controllable, phase: () => service.phase() }
      : undefined;

    const renderMetrics = async (): Promise<string> =>
      (await registry.render(await monitor?.read())) +
      lifecycle.renderMetrics() +
      keys.renderMetrics() +
      (recorder?.tally.metrics() ?? "");
    // Until the last port is bound, an earlier one could let a model load that a failure here would orphan.
    starting.defer(async () => void (await lifecycle.shutDown(service.admission.accepted, 0)));
    const ports = starting.use(
      new Ports(options, { service, keys, budget, clock, log, consoleSource, renderMetrics }),
    );
    await ports.open("before load");
    return new Server(options, log, { lifecycle, service, ports, owned: starting.move() });
  }

  get service(): Service {
    return this.#parts.service;
  }

  /** `host:port` as bound, by the name of the protocol: HTTP, gRPC or Metrics. */
  get addresses(): ReadonlyMap<string, string> {
    return this.#parts.ports.addresses;
  }

  /** Loads the first models, and becomes ready. Throws if that fails in a way that must stop the server. */
  async start(): Promise<void> {
    const { lifecycle, service, ports } = this.#parts;
    const failures = await lifecycle.start();
    if (this.#stopped) return;
    if (failures.length > 0 && this.#options.exitOnError) {
      const someServe = lifecycle.catalog.all().some(({ isLoaded }) => isLoaded);
      throw invalid(
        `failed to load all models: ${failures.length} failed, for the reasons above.` +
          (someServe ? " To serve the others all the same, use --exit-on-error=false." : ""),
      );
    }
    const models = await lifecycle.index();
    if (this.#stopped) return;
    this.#started = true;
    service.markStarted();
    this.#openingLate = ports.open("after load");
    await this.#openingLate;
    const table = summary(models, this.addresses);
    this.#log.info(`Despina ${VERSION} has started\n\n${table}\n`);
  }

  /** Resolves with whether all accepted work ended and every model was finalized. A second call waits for the first. */
  stop(): Promise<boolean> {
    this.#stopped ??= this.#stop();
    return this.#stopped;
  }

  /** Clients are sent away only in the second half: any sooner, a balancer could send them straight back. */
  async #letTrafficLeave(): Promise<void> {
    const { service, ports } = this.#parts;
    const { shutdownDelaySecs } = this.#options;
    const halfMs = shutdownDelaySecs * 500;
    this.#log.info(`no longer ready, but serving for ${shutdownDelaySecs} s first (--shutdown-delay-secs)`);
    service.markLeaving();
    await sleep(halfMs);
    ports.dismiss();
    await sleep(halfMs);
  }

  async #stop(): Promise<boolean> {
    const { lifecycle, service, ports } = this.#parts;
    await using _owned = this.#parts.owned;
    if (this.#openingLate) await this.#openingLate.catch(() => {}); // `start` reports a failure.
    ports.leaveShared();
    if (this.#started && this.#options.shutdownDelaySecs > 0) await this.#letTrafficLeave();
    const timeoutUs = this.#options.exitTimeoutSecs * US_PER_SECOND;
    const deadlineUs = clock.nowUs() + timeoutUs;
    // Its own ports stay open meanwhile: open sequences go on, and a balancer sees that the server is not ready.
    service.admission.close();
    const whole = await lifecycle.shutDown(service.admission.accepted, timeoutUs);
    const drained = ports.drain();
    if (await within(clock, Math.max(deadlineUs - clock.nowUs(), LEAST_FLUSH_US), drained)) return whole;
    this.#log.error("some clients had not read their answers within --exit-timeout-secs, and are cut off");
    return false;
  }
}
