import { invalid, quote } from "../base/status.ts";
import type { TensorSpec } from "../config/tensor-specs.ts";
import type { CallControl } from "../contract/inference.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { Lifecycle } from "../lifecycle/lifecycle.ts";
import { shuttingDown } from "../lifecycle/shutdown.ts";
import type { Generation } from "../model/generation.ts";
import type { TraceSettingsService } from "../tracing/settings.ts";
import type {
  ChatTemplate,
  ClientRequest,
  ControlParameters,
  IndexEntry,
  LogSettingsService,
  ModelMetadata,
  ModelStatistics,
  OnDemandService,
  Receiver,
  ServerMetadata,
  Service,
  SharedMemoryService,
  TensorMetadata,
} from "./api.ts";
import { Edge, type InferenceParts } from "./edge.ts";
import { overridesOf, unloadsDependents } from "./model-control.ts";
import { versionOf } from "./request.ts";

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
  readonly edge: Edge;
  readonly onDemand: OnDemandService | undefined;
  readonly sharedMemory: SharedMemoryService;
  readonly tracing: TraceSettingsService;
  readonly logging: LogSettingsService;
  readonly #lifecycle: Lifecycle;
  readonly #options: ServiceOptions;
  #started = false;

  constructor(parts: InferenceParts, logging: LogSettingsService, options: ServiceOptions) {
    this.edge = new Edge(parts);
    const { demand } = parts.lifecycle;
    this.onDemand = demand && {
      mustLoad: (name) => demand.mustLoad(name),
      whenLoaded: (name, use, refuse) => this.edge.whenLoaded(demand, name, use, refuse),
    };
    this.sharedMemory = parts.memory;
    this.tracing = parts.tracer;
    this.logging = logging;
    this.#lifecycle = parts.lifecycle;
    this.#options = options;
  }

  /** The first models have been loaded, or have failed. */
  markStarted(): void {
    this.#started = true;
  }

  /** Readiness drops, and requests are still served. */
  markLeaving(): void {
    this.#started = false;
  }

  isLive(): boolean {
    return true;
  }

  async isReady(): Promise<boolean> {
    if (!this.#started || this.edge.closed) return false;
    return !this.#options.strictReadiness || this.#lifecycle.allReady();
  }

  async isModelReady(name: string, version: string): Promise<boolean> {
    const number = versionOf(version);
    return !this.edge.closed && this.#lifecycle.isReady(name, number);
  }

  serverMetadata(): ServerMetadata {
    return { name: this.#options.name, version: this.#options.version, extensions: EXTENSIONS };
  }

  modelMetadata(name: string, version: string): ModelMetadata {
    const { config, signature } = this.#model(name, version);
    const describe = ({ name, datatype, shape }: TensorSpec): TensorMetadata => ({ name, datatype, shape });
    return {
      name,
      versions: this.#versions(name, version).map((each) => String(each.version)),
      platform: config.platform || config.backend,
      inputs: Array.from(signature.inputs.values(), describe),
      outputs: Array.from(signature.outputs.values(), describe),
    };
  }

  modelConfig(name: string, version: string): ModelConfig {
    return this.#model(name, version).config;
  }

  chatTemplate(name: string): ChatTemplate | undefined {
    return this.#model(name, "").chatTemplate;
  }

  servingNames(): string[] {
    const serving = this.#lifecycle.catalog.all().filter(({ latest }) => latest);
    return [...new Set(serving.map(({ name }) => name))].sort();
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

  infer(request: ClientRequest, receiver: Receiver): CallControl {
    return this.edge.infer(request, receiver);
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
    if (this.edge.closed) throw shuttingDown();
    await this.#lifecycle.load(name, overridesOf(parameters));
  }

  async unloadModel(name: string, parameters: ControlParameters): Promise<void> {
    if (this.edge.closed) throw shuttingDown();
    await this.#lifecycle.unload(name, unloadsDependents(parameters));
  }

  #model(name: string, version: string): Generation {
    return this.#lifecycle.catalog.serving(name, versionOf(version), undefined);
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
