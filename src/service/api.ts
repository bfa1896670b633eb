import type { Access } from "../access/access.ts";
import type { Clock } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import type { StatusError } from "../base/status.ts";
import type { Parameters, Responder } from "../contract/inference.ts";
import type { ByteBudget } from "../flow/budget.ts";
import type { ClientCall } from "../flow/client-call.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { Duration, ModelStatistics } from "../metrics/statistics.ts";
import type { ChatTemplate } from "../model/chat-template.ts";
import type { ModelDescription } from "../model/description.ts";
import type { Datatype } from "../tensor/datatype.ts";
import type { Shape, Tensor } from "../tensor/tensor.ts";
import type { TraceSettingsService } from "../tracing/settings.ts";
import type { SlowRequests } from "../tracing/slow-requests.ts";
import type { TrafficService } from "./traffic.ts";

/** What a protocol is given. */
export interface FrontendParts {
  readonly service: Service;
  readonly access: Access;
  /** Shared by all protocols. Bytes are taken as they arrive or inflate, never on a client's word. */
  readonly budget: ByteBudget;
  readonly clock: Clock;
  readonly log: Log;
}

/**
 * Every operation of the server, once, with no protocol in it. A failure is thrown as a StatusError.
 * A version is the client's text: "" leaves it to the model's split, or else means the highest.
 */
export interface Service {
  isLive(): boolean;
  isReady(): Promise<boolean>;
  /** False for a model that does not exist. Throws only for a version that is no number. */
  isModelReady(name: string, version: string): Promise<boolean>;
  serverMetadata(): ServerMetadata;
  /** In on-demand mode these three load the model. */
  describe(name: string, version: string): Promise<ModelDescription>;
  modelMetadata(name: string, version: string): Promise<ModelMetadata>;
  modelConfig(name: string, version: string): Promise<ModelConfig>;
  /** The main version of each model that serves, by name. Not one whose name is in several namespaces. */
  servingModels(): ModelDescription[];
  /** If so, which models serve depends on the latest requests. */
  loadsOnDemand(): boolean;
  /** If so, its first models are still loading, and more may serve in a moment. */
  isStarting(): boolean;
  /** Throws if the model neither serves nor would be loaded on demand. */
  checkExists(name: string, version: string): void;
  /** Of every model if the name is "". */
  statistics(name: string, version: string): ModelStatistics[];

  /**
   * For a request that is read by its model's description. Calls `use` in a step in which the model serves: at
   * once, or after an on-demand load. A refusal, `use`'s included, is thrown at once or else given to `refuse`.
   */
  withModel(
    call: ClientCall,
    name: string,
    version: string,
    use: (model: ModelDescription) => void,
    refuse: (refusal: StatusError) => void,
  ): void;
  /** Waits for a load if it must. A refusal that comes at once is thrown, and the responder is then never called. */
  infer(call: ClientCall, request: ClientRequest, responder: Responder<DeliveredOutput>): void;

  repositoryIndex(readyOnly: boolean): Promise<IndexEntry[]>;
  /** Takes `config` (text) and `file:<path>` (bytes). */
  loadModel(name: string, parameters: ControlParameters): Promise<void>;
  /** Takes `unload_dependents`. */
  unloadModel(name: string, parameters: ControlParameters): Promise<void>;
  /**
   * Loads, under this name, a folder that is in no repository: one model, or an ensemble with its steps. Returns
   * the folder that the model lies in.
   */
  mountModel(name: string, path: string): Promise<string>;
  /** Resolves once the model and its steps have been torn down. */
  unmountModel(name: string): Promise<void>;

  readonly sharedMemory: SharedMemoryService;
  readonly tracing: TraceSettingsService;
  readonly slowRequests: SlowRequests;
  readonly traffic: TrafficService;
  readonly logging: LogSettingsService;
}

/** An input as a client sent it. The service checks it against its shape and the model. */
export interface ClientInput extends Tensor {
  /** Only `shared_memory_*` mean anything here; `data` is then empty. */
  readonly parameters?: Parameters | undefined;
}

export interface ClientOutput {
  readonly name: string;
  /** `classification` and `shared_memory_*` are the service's; it ignores the rest. */
  readonly parameters?: Parameters | undefined;
}

/** A request as its client sent it. */
export interface ClientRequest {
  readonly model: string;
  readonly version: string;
  readonly id: string;
  readonly inputs: readonly ClientInput[];
  readonly outputs: readonly ClientOutput[];
  /** As sent. The service takes out `priority`, `timeout`, `sequence_*` and the other reserved ones. */
  readonly parameters: Parameters;
  /** Headers that match the forwarding pattern. */
  readonly forwarded: readonly (readonly [name: string, value: string])[] | undefined;
  /** False where only one response can be sent: a decoupled model is then refused. */
  readonly streaming: boolean;
}

/** An output on its way to a client. */
export interface DeliveredOutput extends Tensor {
  /** It was written to the client's shared memory, and `data` is empty. */
  readonly inSharedMemory?: boolean;
}

export type ControlParameters = ReadonlyMap<string, boolean | bigint | number | string | Uint8Array>;

// The documents below have the field names of the protocol, so that HTTP can send them as they are.

export interface ServerMetadata {
  readonly name: string;
  readonly version: string;
  readonly extensions: readonly string[];
}

export interface TensorMetadata {
  readonly name: string;
  readonly datatype: Datatype;
  readonly shape: Shape;
}

export interface ModelMetadata {
  readonly name: string;
  readonly versions: readonly string[];
  readonly platform: string;
  readonly inputs: readonly TensorMetadata[];
  readonly outputs: readonly TensorMetadata[];
}

export interface IndexEntry {
  readonly name: string;
  readonly version?: string;
  readonly state?: "READY" | "UNAVAILABLE" | "LOADING" | "UNLOADING";
  readonly reason?: string;
}

export type { ChatTemplate, Duration, ModelDescription, ModelStatistics };

export interface RegionStatus {
  readonly name: string;
  readonly key: string;
  readonly offset: number;
  readonly byte_size: number;
}

/** A name of "" means every region. */
export interface SharedMemoryService {
  systemStatus(name: string): RegionStatus[];
  registerSystem(region: RegionStatus): void;
  unregisterSystem(name: string): void;
  /** There never is a CUDA region: this throws for a name. */
  cudaStatus(name: string): never[];
  registerCuda(name: string): never;
  unregisterCuda(name: string): void;
}

export type LogSettings = Readonly<Record<string, boolean | number | string>>;

export interface LogSettingsService {
  get(): LogSettings;
  /** The values are checked here. One bad value changes nothing. */
  update(changes: Readonly<Record<string, unknown>>): LogSettings;
}
