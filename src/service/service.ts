import { invalid, quote } from "../base/status.ts";
import type { TensorSpec } from "../config/tensor-specs.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { Lifecycle } from "../lifecycle/lifecycle.ts";
import { shuttingDown } from "../lifecycle/shutdown.ts";
import type { Generation } from "../model/generation.ts";
import type { TraceSettingsService } from "../tracing/settings.ts";
import { SlowRequests } from "../tracing/slow-requests.ts";
import { Admission, type AdmissionParts } from "./admission.ts";
import type {
  ControlParameters,
  IndexEntry,
  LogSettingsService,
  ModelDescription,
  ModelMetadata,
  ModelStatistics,
  ServerMetadata,
  Service,
  SharedMemoryService,
  TensorMetadata,
} from "./api.ts";
import type { Phase } from "./console/documents.ts";
import { overridesOf, unloadsDependents } from "./model-control.ts";
import { versionOf } from "./request.ts";
import { TrafficService } from "./traffic.ts";

export interface ServiceOptions {
  readonly name: string;
  readonly version: string;
  readonly strictReadiness: boolean;
}

const EXTENSIONS = [
  "classification",
  "sequence",
  "model_repository",
  "model_repository(unload_dependents)",
  "schedule_policy",
  "model_configuration",
  "system_shared_memory",
  "binary_tensor_data",
  "parameters",
  "statistics",
  "trace",
  "logging",
];

export class ModelService implements Service {
  readonly admission: Admission;
  readonly infer: Service["infer"];
  readonly withModel: Service["withModel"];
  readonly sharedMemory: SharedMemoryService;
  readonly tracing: TraceSettingsService;
  readonly slowRequests: SlowRequests;
  readonly traffic: TrafficService;
  readonly logging: LogSettingsService;
  readonly #lifecycle: Lifecycle;
  readonly #options: ServiceOptions;
  #started = false;
  #leaving = false;

  constructor(parts: AdmissionParts, logging: LogSettingsService, options: ServiceOptions) {
    this.admission = new Admission(parts);
    this.infer = this.admission.infer.bind(this.admission);
    this.withModel = this.admission.withModel.bind(this.admission);
    this.sharedMemory = parts.memory;
    this.tracing = parts.tracer;
    this.slowRequests = new SlowRequests(parts.clock);
    this.logging = logging;
    this.#lifecycle = parts.lifecycle;
    this.traffic = new TrafficService(parts.lifecycle, (name) => this.describe(name, ""));
    this.#options = options;
  }

  /** The first models have been loaded, or have failed. */
  markStarted(): void {
    this.#started = true;
  }

  /** Readiness drops, and requests are still served. */
  markLeaving(): void {
    this.#leaving = true;
  }

  phase(): Phase {
    if (this.admission.closed) return "stopping";
    if (this.#leaving) return "leaving";
    return this.#started ? "serving" : "starting";
  }

  isLive(): boolean {
    return true;
  }

  async isReady(): Promise<boolean> {
    if (!this.#started || this.#leaving || this.admission.closed) return false;
    return !this.#options.strictReadiness || this.#lifecycle.allReady();
  }

  async isModelReady(name: string, version: string): Promise<boolean> {
    const number = versionOf(version);
    return !this.admission.closed && this.#lifecycle.isReady(name, number);
  }

  serverMetadata(): ServerMetadata {
    return { name: this.#options.name, version: this.#options.version, extensions: EXTENSIONS };
  }

  describe(name: string, version: string): Promise<ModelDescription> {
    return new Promise((resolve, reject) =>
      this.admission.withModel(undefined, name, version, resolve, reject),
    );
  }

  async modelMetadata(name: string, version: string): Promise<ModelMetadata> {
    const model = await this.describe(name, version);
    const { config } = model;
    const versions = this.#versions(name, version);
    const describe = ({ name, datatype, shape }: TensorSpec): TensorMetadata => ({ name, datatype, shape });
    return {
      name,
      // A model that was loaded on demand may have made room for the next already.
      versions: (versions.length > 0 ? versions : [model]).map((each) => String(each.version)),
      platform: config.platform || config.backend,
      inputs: Array.from(model.inputs.values(), describe),
      outputs: Array.from(model.outputs.values(), describe),
    };
  }

  async modelConfig(name: string, version: string): Promise<ModelConfig> {
    return (await this.describe(name, version)).config;
  }

  servingModels(): ModelDescription[] {
    const { catalog } = this.#lifecycle;
    const isUnambiguous = (name: string): boolean =>
      catalog.named(name).filter(({ isDormant }) => !isDormant).length === 1;
    return catalog
      .all()
      .flatMap(({ name, rollout: { main } }) => (main && isUnambiguous(name) ? [main.description] : []))
      .sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  loadsOnDemand(): boolean {
    return this.#lifecycle.onDemand !== undefined;
  }

  isStarting(): boolean {
    return !this.#started;
  }

  checkExists(name: string, version: string): void {
    const { catalog, onDemand } = this.#lifecycle;
    if (!onDemand?.mustLoad(name)) catalog.serving(name, versionOf(version), undefined);
  }

  statistics(name: string, version: string): ModelStatistics[] {
    const { catalog } = this.#lifecycle;
    const models =
      name === ""
        ? catalog.all().flatMap(({ serving }) => Array.from(serving.values(), ({ generation }) => generation))
        : this.#versions(name, version);
    if (name !== "" && models.length === 0) {
      const which = version === "" ? "model" : `version ${quote(version)} of model`;
      throw invalid(`requested ${which} ${quote(name)} is not available`);
    }
    return models.sort((a, b) => a.name.localeCompare(b.name, "en")).map(({ meter }) => meter.statistics());
  }

  async repositoryIndex(readyOnly: boolean): Promise<IndexEntry[]> {
    const rows = (await this.#lifecycle.index()).filter(({ state }) => !readyOnly || state === "READY");
    return rows.map(({ name, version, state, reason }) => ({
      name,
      ...(version !== undefined && { version: String(version) }),
      ...(state && { state }),
      ...(reason && { reason }),
    }));
  }

  async loadModel(name: string, parameters: ControlParameters): Promise<void> {
    if (this.admission.closed) throw shuttingDown();
    await this.#lifecycle.load(name, overridesOf(parameters));
    // Here no lock is held and the caller is no model, so a `finalize` that loads or unloads cannot wait for itself.
    const serving = this.#lifecycle.catalog.named(name).flatMap((entry) => [...entry.serving.values()]);
    await Promise.all(serving.map(({ generation }) => generation.runner.idleInstancesGone?.()));
  }

  async unloadModel(name: string, parameters: ControlParameters): Promise<void> {
    if (this.admission.closed) throw shuttingDown();
    await this.#lifecycle.unload(name, unloadsDependents(parameters));
  }

  async mountModel(name: string, path: string): Promise<string> {
    if (this.admission.closed) throw shuttingDown();
    return await this.#lifecycle.mount(name, path);
  }

  async unmountModel(name: string): Promise<void> {
    if (this.admission.closed) throw shuttingDown();
    await this.#lifecycle.unmount(name);
  }

  /** All that serve, if the version is "". */
  #versions(name: string, version: string): Generation[] {
    const wanted = versionOf(version);
    const serving = this.#lifecycle.catalog.resolve(name, undefined)?.serving.values() ?? [];
    return Array.from(serving, ({ generation }) => generation).filter(
      (each) => wanted < 0 || each.version === wanted,
    );
  }
}
