import { ByteBudget } from "../base/budget.ts";
import { systemClock as clock, US_PER_SECOND, within } from "../base/clock.ts";
import { Scope } from "../base/scope.ts";
import type { ServerLog } from "../base/server-log.ts";
import { invalid } from "../base/status.ts";
import { startGrpc } from "../grpc/frontend.ts";
import { startHttp } from "../http/frontend.ts";
import { startMetrics } from "../http/metrics-frontend.ts";
import type { Lifecycle } from "../lifecycle/lifecycle.ts";
import { Registry } from "../metrics/registry.ts";
import { Access } from "../service/access.ts";
import type { Service } from "../service/api.ts";
import { ClientMemory } from "../service/client-memory.ts";
import type { Frontend, FrontendParts } from "../service/frontend.ts";
import { Garbage } from "../service/garbage.ts";
import { logSettingsService } from "../service/logging.ts";
import { ModelService } from "../service/service.ts";
import { Tracer } from "../service/trace/tracer.ts";
import { Janitor } from "../worker/janitor.ts";
import { createLifecycle } from "./models.ts";
import type { Restricted, ServerOptions } from "./options.ts";
import { summary } from "./summary.ts";
import { VERSION } from "./version.ts";

/** For the last answers to leave, even when the exit timeout has been used up. */
const LEAST_FLUSH_US = US_PER_SECOND / 2;

interface Assembled {
  readonly lifecycle: Lifecycle;
  readonly service: ModelService;
  /** By the name of the protocol. */
  readonly frontends: ReadonlyMap<string, Frontend>;
  readonly owned: Scope;
}

/** A whole server: its ports, its service and its models. */
export class Server {
  readonly #options: ServerOptions;
  readonly #log: ServerLog;
  readonly #parts: Assembled;
  #stopped: Promise<boolean> | undefined;

  private constructor(options: ServerOptions, log: ServerLog, parts: Assembled) {
    this.#options = options;
    this.#log = log;
    this.#parts = parts;
  }

  /**
   * Binds the ports before any model is loaded, so that a port in use costs no load. Only a server that
   * `ownsProcess` forces garbage collections, which could pause a host program with a large heap.
   */
  static async listen(options: ServerOptions, log: ServerLog, { ownsProcess = false } = {}): Promise<Server> {
    await using starting = new Scope();
    const janitor = starting.use(new Janitor(log));
    const registry = new Registry(options.metrics, clock);
    const lifecycle = await createLifecycle(options, { clock, log, registry, janitor });
    const modelExists = (name: string): boolean =>
      lifecycle.catalog.named(name).some(({ isLoaded }) => isLoaded);
    const tracer = starting.use(new Tracer(options.trace, { clock, log, modelExists }));
    const memory = starting.use(new ClientMemory(options.allowClientShm));
    const garbage = ownsProcess ? starting.use(new Garbage(clock)) : undefined;
    const budget = new ByteBudget(options.maxQueuedBytes, garbage);
    const service = new ModelService({ lifecycle, memory, tracer, budget, clock }, logSettingsService(log), {
      name: options.id,
      version: VERSION,
      strictReadiness: options.strictReadiness,
    });

    const partsFor = ({ restrictions }: Restricted): FrontendParts => ({
      service,
      access: new Access(restrictions),
      budget,
      clock,
      log,
    });
    const { http, grpc, metricsListener } = options;
    const frontends = new Map<string, Frontend>();
    // Until the last port is bound, an earlier one could let a model load that a failure here would orphan.
    starting.defer(async () => void (await lifecycle.shutDown(service.edge.accepted, 0)));
    if (http) frontends.set("HTTP", starting.use(await startHttp(partsFor(http), http)));
    if (grpc) frontends.set("gRPC", starting.use(await startGrpc(partsFor(grpc), grpc)));
    if (metricsListener) {
      frontends.set(
        "Metrics",
        starting.use(await startMetrics(() => registry.render(), metricsListener, log)),
      );
    }
    return new Server(options, log, { lifecycle, service, frontends, owned: starting.move() });
  }

  get service(): Service {
    return this.#parts.service;
  }

  /** `host:port` as bound, by the name of the protocol: HTTP, gRPC or Metrics. */
  get addresses(): ReadonlyMap<string, string> {
    return new Map(Array.from(this.#parts.frontends, ([protocol, { address }]) => [protocol, address]));
  }

  /** Loads the first models, and becomes ready. Throws if that fails in a way that must stop the server. */
  async start(): Promise<void> {
    const { lifecycle, service } = this.#parts;
    const failures = await lifecycle.start();
    if (this.#stopped) return;
    if (failures.length > 0 && this.#options.exitOnError) {
      const someServe = lifecycle.catalog.all().some(({ isLoaded }) => isLoaded);
      throw invalid(
        `failed to load all models: ${failures.length} failed, for the reasons above.` +
          (someServe ? " To serve the others all the same, use --exit-on-error=false." : ""),
      );
    }
    const table = summary(await lifecycle.index(), this.addresses);
    service.markStarted();
    this.#log.info(`Despina ${VERSION} has started\n\n${table}\n`);
  }

  /** Resolves with whether all accepted work ended and every model was finalized. A second call waits for the first. */
  stop(): Promise<boolean> {
    this.#stopped ??= this.#stop();
    return this.#stopped;
  }

  async #stop(): Promise<boolean> {
    const { lifecycle, service, frontends } = this.#parts;
    await using _owned = this.#parts.owned;
    const timeoutUs = this.#options.exitTimeoutSecs * US_PER_SECOND;
    const deadlineUs = clock.nowUs() + timeoutUs;
    // The ports stay open meanwhile: open sequences go on, and a balancer sees that the server is not ready.
    service.edge.close();
    const whole = await lifecycle.shutDown(service.edge.accepted, timeoutUs);
    const drained = Promise.all(Array.from(frontends.values(), (frontend) => frontend.drain()));
    if (await within(clock, Math.max(deadlineUs - clock.nowUs(), LEAST_FLUSH_US), drained)) return whole;
    this.#log.error("some clients had not read their answers within --exit-timeout-secs, and are cut off");
    return false;
  }
}
