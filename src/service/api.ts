import type { StatusError } from "../base/status.ts";
import type { CallControl, InferRequest, InferResponse, Parameters } from "../contract/inference.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { Duration, ModelStatistics } from "../metrics/statistics.ts";
import type { ChatTemplate } from "../model/chat-template.ts";
import type { Datatype } from "../tensor/datatype.ts";
import type { Shape, Tensor } from "../tensor/tensor.ts";
import type { TraceSettingsService } from "../tracing/settings.ts";

/**
 * Every operation of the server, once, with no protocol in it. A failure is thrown as a StatusError.
 * A version is the client's text: "" means the highest that is ready.
 */
export interface Service {
  isLive(): boolean;
  isReady(): Promise<boolean>;
  /** False for a model that does not exist. Throws only for a version that is no number. */
  isModelReady(name: string, version: string): Promise<boolean>;
  serverMetadata(): ServerMetadata;
  modelMetadata(name: string, version: string): ModelMetadata;
  modelConfig(name: string, version: string): ModelConfig;
  /** Of the highest version, as it was when that loaded. */
  chatTemplate(name: string): ChatTemplate | undefined;
  /** The models that have a version which serves, in order. */
  servingNames(): string[];
  /** Of every model if the name is "". */
  statistics(name: string, version: string): ModelStatistics[];

  /** A refusal is thrown, and then the receiver is never called. Otherwise it may be called before this returns. */
  infer(request: ClientRequest, receiver: Receiver): CallControl;

  repositoryIndex(readyOnly: boolean): Promise<IndexEntry[]>;
  /** Takes `config` (text) and `file:<path>` (bytes). */
  loadModel(name: string, parameters: ControlParameters): Promise<void>;
  /** Takes `unload_dependents`. */
  unloadModel(name: string, parameters: ControlParameters): Promise<void>;

  /** Only in on-demand mode. */
  readonly onDemand: OnDemandService | undefined;
  readonly sharedMemory: SharedMemoryService;
  readonly tracing: TraceSettingsService;
  readonly logging: LogSettingsService;
}

/** `infer` waits for a load by itself. This is for whoever needs a model's description. */
export interface OnDemandService {
  mustLoad(name: string): boolean;
  /**
   * Calls `use` in a step in which the model serves; `use` owns the admission. Otherwise it calls `refuse`,
   * which also gets what `use` throws. Throws to refuse at once.
   */
  whenLoaded(
    name: string,
    use: (admission: Admission) => void,
    refuse: (refusal: StatusError) => void,
  ): Pick<CallControl, "cancel">;
}

/** Held by a request that was accepted before its model had loaded. A shutdown waits until it is disposed. */
export interface Admission extends Disposable {
  /** Runs a step in which `infer` admits requests, even if the server has begun to stop. */
  resume<T>(step: () => T): T;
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

export interface ClientRequest {
  readonly model: string;
  readonly version: string;
  readonly id: InferRequest["id"];
  readonly inputs: readonly ClientInput[];
  readonly outputs: readonly ClientOutput[];
  /** As sent. The service takes out `priority`, `timeout`, `sequence_*` and the other reserved ones. */
  readonly parameters: Parameters;
  /** Headers that match the forwarding pattern. */
  readonly forwarded: readonly (readonly [name: string, value: string])[] | undefined;
  /** False where only one response can be sent: a decoupled model is then refused. */
  readonly streaming: boolean;
  readonly protocol: "HTTP" | "GRPC";
  /** On the clock, for traces: when the first byte of the request arrived. */
  readonly arrivedUs: number;
  /** By lower-case name. Only `traceparent` and `tracestate` are read. */
  readonly traceHeaders?: Readonly<Record<string, string | string[] | undefined>> | undefined;
}

/** An output on its way to a client. */
export interface DeliveredOutput extends Tensor {
  /** Present if it was written to the client's shared memory; `data` is then empty. */
  readonly region?: { readonly name: string; readonly offset: number; readonly byteSize: number };
}

export interface ModelIdentity {
  readonly name: string;
  readonly version: number;
}

export interface Receiver {
  /** As `Responder.respond`: one final call, last; the receiver owns the lease; it must not throw. */
  receive(model: ModelIdentity, response: InferResponse<DeliveredOutput> | undefined, final: boolean): void;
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

export type { ChatTemplate, Duration, ModelStatistics };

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
