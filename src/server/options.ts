import type { ApiGroup, Restriction } from "../access/access.ts";
import type { Role } from "../access/keys.ts";
import { DEFAULT_LOG_OPTIONS, type LogOptions } from "../base/server-log.ts";
import { DEFAULT_KEEPALIVE_OPTIONS, type GrpcOptions } from "../grpc/options.ts";
import type { SageMakerOptions, VertexAiOptions } from "../http/cloud/options.ts";
import type { HttpOptions } from "../http/frontend.ts";
import type { ResourceSupply } from "../limiter/limiter.ts";
import { DEFAULT_METRICS_OPTIONS, type MetricsOptions } from "../metrics/options.ts";
import type { RedisOptions } from "../model/redis/options.ts";
import type { ListenOptions } from "../network/frontend.ts";
import type { RecordOptions } from "../recording/options.ts";
import { DEFAULT_TRACE_OPTIONS, type TraceOptions } from "../tracing/options.ts";

const MIB = 1024 * 1024;
const EVERY_ADDRESS = "0.0.0.0";

export interface Restricted {
  readonly restrictions: Map<ApiGroup, Restriction>;
}

/** A model that is served without a repository around it. */
export type LoneModel =
  | { readonly kind: "folder"; readonly name: string; readonly path: string }
  | { readonly kind: "file"; readonly name: string; readonly path: string; readonly backend: string };

/** Everything that decides how a server runs. */
export interface ServerOptions {
  /** The name in server metadata. */
  readonly id: string;
  readonly repositories: string[];
  readonly loneModel: LoneModel | undefined;
  readonly controlMode: "none" | "poll" | "explicit" | "on-demand";
  /** The limits of on-demand mode. Undefined is none. */
  readonly memoryBudgetBytes: number | undefined;
  readonly modelIdleSecs: number | undefined;
  readonly pollSecs: number;
  /** For explicit and on-demand mode. `*`, always alone, stands for every model. */
  readonly startupModels: string[];
  readonly exitOnError: boolean;
  readonly strictReadiness: boolean;
  /** Whether an output that breaks the model's configuration is an error, and not only logged. */
  readonly strictOutputs: boolean;
  readonly autoComplete: boolean;
  /** Picks `configs/<name>.pbtxt` where a model has it. */
  readonly configName: string | undefined;
  readonly namespacing: boolean;
  readonly loadConcurrency: number;
  readonly loadRetries: number;
  /** Whether HTTP and gRPC refuse connections until the first models have loaded. */
  readonly listenAfterLoad: boolean;
  /** How long a server that is told to stop goes on serving, while it reports that it is not ready. */
  readonly shutdownDelaySecs: number;
  readonly exitTimeoutSecs: number;
  /** How long an unloaded or replaced model may finish accepted requests and open sequences. */
  readonly drainTimeoutSecs: number;
  readonly loadTimeoutSecs: number;
  /** Over all models and protocols. */
  readonly maxQueuedBytes: number;
  /** For each model. */
  readonly maxQueuedRequests: number;
  /** Whether an instance that asks for a GPU runs on the CPU when there is none. */
  readonly gpuFallback: boolean;
  readonly rateLimit: { readonly enabled: boolean; readonly supplies: ResourceSupply[] };
  readonly backendDirectory: string | undefined;
  /** By backend name; `""` holds the settings for all backends. Values are checked whole numbers. */
  readonly backendConfig: Map<string, Map<string, string>>;
  /** Whether a requirements.txt beside a Python model gives it an environment of its own. */
  readonly installRequirements: boolean;
  /** Makes pinned environments even without `installRequirements`, as `despina serve` does. */
  readonly installEnvironments: boolean;
  /** Whether a loaded model's weights are a copy of the repository's, unless the model says otherwise. */
  readonly copyModelFiles: boolean;
  /** 0 turns the response cache off. */
  readonly cacheBytes: number;
  /** The cache that takes the place of the one in memory. */
  readonly redis: RedisOptions | undefined;
  /** Holds the programs of repository agents. */
  readonly agentDirectory: string | undefined;
  readonly trafficOverridesFile: string | undefined;
  readonly allowClientShm: boolean;
  readonly allowConsole: boolean;
  readonly keyFiles: Readonly<Record<Role, string | undefined>>;
  /** The names under which proxies offer the server, in lower case, each with its port if that is not the usual one. */
  readonly allowedHosts: readonly string[];
  readonly log: LogOptions;
  readonly trace: TraceOptions;
  readonly record: RecordOptions | undefined;
  readonly metrics: MetricsOptions;
  /** Each endpoint is undefined when it is turned off. */
  readonly metricsListener: ListenOptions | undefined;
  readonly http: (HttpOptions & Restricted) | undefined;
  readonly grpc: (GrpcOptions & Restricted) | undefined;
  readonly sageMaker: (SageMakerOptions & Restricted) | undefined;
  readonly vertexAi: (VertexAiOptions & Restricted) | undefined;
}

export function takesLoadRequests({ controlMode }: ServerOptions): boolean {
  return controlMode !== "none" && controlMode !== "poll";
}

type EndpointName = "metricsListener" | "http" | "grpc";

/** The endpoints that are on by default. */
export type DefaultOptions = ServerOptions & {
  readonly [Name in EndpointName]: NonNullable<ServerOptions[Name]>;
};

export function defaultOptions(): DefaultOptions {
  return {
    id: "despina",
    repositories: [],
    loneModel: undefined,
    controlMode: "none",
    memoryBudgetBytes: undefined,
    modelIdleSecs: undefined,
    pollSecs: 15,
    startupModels: [],
    exitOnError: true,
    strictReadiness: true,
    strictOutputs: false,
    autoComplete: true,
    configName: undefined,
    namespacing: false,
    loadConcurrency: 4,
    loadRetries: 0,
    listenAfterLoad: false,
    shutdownDelaySecs: 0,
    exitTimeoutSecs: 30,
    drainTimeoutSecs: 600,
    loadTimeoutSecs: 3600,
    maxQueuedBytes: 1024 * MIB,
    maxQueuedRequests: 4096,
    gpuFallback: false,
    rateLimit: { enabled: false, supplies: [] },
    backendDirectory: undefined,
    backendConfig: new Map(),
    installRequirements: false,
    installEnvironments: false,
    copyModelFiles: true,
    cacheBytes: 0,
    redis: undefined,
    agentDirectory: undefined,
    trafficOverridesFile: undefined,
    allowClientShm: false,
    allowConsole: true,
    keyFiles: { inference: undefined, admin: undefined },
    allowedHosts: [],
    log: DEFAULT_LOG_OPTIONS,
    trace: DEFAULT_TRACE_OPTIONS,
    record: undefined,
    metrics: DEFAULT_METRICS_OPTIONS,
    sageMaker: undefined,
    vertexAi: undefined,
    metricsListener: { address: EVERY_ADDRESS, port: 8002, reusePort: false },
    http: {
      address: EVERY_ADDRESS,
      port: 8000,
      reusePort: false,
      maxInputBytes: 64 * MIB,
      forwardPattern: undefined,
      loraSeparator: undefined,
      tls: undefined,
      allowedOrigins: [],
      restrictions: new Map(),
    },
    grpc: {
      address: EVERY_ADDRESS,
      port: 8001,
      reusePort: false,
      maxMessageBytes: 512 * MIB,
      forwardPattern: undefined,
      responseCompression: "none",
      tls: undefined,
      keepalive: DEFAULT_KEEPALIVE_OPTIONS,
      restrictions: new Map(),
    },
  };
}
