import type { ServerOptions } from "../../server/options.ts";
import { type Topic, topic } from "../flag.ts";
import type { Given } from "../given.ts";
import { UsageError } from "../usage-error.ts";
import { ACCESS_FLAGS, accessOptions } from "./access.ts";
import { BACKEND_FLAGS, backendOptions } from "./backends.ts";
import { CACHE_FLAGS, cacheOptions } from "./cache.ts";
import { CLOUD_FLAGS, checkSafePorts, sageMakerOptions, vertexAiOptions } from "./cloud.ts";
import { DEVICE_FLAGS, gpuFallback } from "./devices.ts";
import { GRPC_FLAGS, grpcOptions } from "./grpc.ts";
import { KEEPALIVE_FLAGS } from "./grpc-keepalive.ts";
import { TLS_FLAGS } from "./grpc-tls.ts";
import { HTTP_FLAGS, httpOptions } from "./http.ts";
import { LOG_FLAGS, logOptions } from "./log.ts";
import { METRICS_FLAGS, metricsListener, metricsOptions } from "./metrics.ts";
import { MODEL_FLAGS, modelOptions } from "./models.ts";
import { RATE_LIMIT_FLAGS, rateLimitOptions } from "./rate-limit.ts";
import { RECORD_FLAGS, recordOptions } from "./record.ts";
import { generalOptions, SERVER_FLAGS } from "./server.ts";
import { TRACE_FLAGS, traceOptions } from "./trace.ts";

export const SERVER_TOPICS: readonly Topic[] = [
  topic("Models", MODEL_FLAGS),
  topic("Server", SERVER_FLAGS),
  topic("Access", ACCESS_FLAGS),
  topic("HTTP", HTTP_FLAGS),
  topic("gRPC", GRPC_FLAGS),
  topic("gRPC TLS", TLS_FLAGS),
  topic("gRPC keepalive", KEEPALIVE_FLAGS),
  topic("Backends", BACKEND_FLAGS),
  topic("GPUs and memory", DEVICE_FLAGS),
  topic("Rate limiter", RATE_LIMIT_FLAGS),
  topic("Response cache", CACHE_FLAGS),
  topic("Logging", LOG_FLAGS),
  topic("Metrics", METRICS_FLAGS),
  topic("Tracing", TRACE_FLAGS),
  topic("Recording", RECORD_FLAGS),
  topic("SageMaker and Vertex AI", CLOUD_FLAGS),
];

export function serverOptions(given: Given): ServerOptions {
  given.checkSupport();
  const http = httpOptions(given);
  const grpc = grpcOptions(given);
  const sageMaker = sageMakerOptions(given);
  const vertexAi = vertexAiOptions(given);
  const httpBytes = (http ?? sageMaker ?? vertexAi)?.maxInputBytes ?? 0;
  const cache = cacheOptions(given);
  const options: ServerOptions = {
    ...modelOptions(given),
    ...generalOptions(given, Math.max(httpBytes, grpc?.maxMessageBytes ?? 0)),
    ...backendOptions(given),
    ...accessOptions(given),
    loneModel: undefined,
    gpuFallback: gpuFallback(given),
    rateLimit: rateLimitOptions(given),
    ...cache,
    allowConsole: given.get(HTTP_FLAGS.console),
    log: logOptions(given),
    trace: traceOptions(given),
    record: recordOptions(given),
    metrics: metricsOptions(given, cache.cacheBytes > 0 || cache.redis !== undefined),
    metricsListener: metricsListener(given),
    http,
    grpc,
    sageMaker,
    vertexAi,
  };
  checkPorts(options);
  checkSafePorts(given, options);
  return options;
}

function checkPorts({ http, grpc, metricsListener: metrics, sageMaker, vertexAi }: ServerOptions): void {
  const owners = new Map<string, string>();
  const listeners = { http, grpc, metrics, sagemaker: sageMaker, "vertex-ai": vertexAi };
  for (const [protocol, listener] of Object.entries(listeners)) {
    if (!listener || listener.port === 0) continue;
    const place = `${listener.address}:${listener.port}`;
    const owner = owners.get(place);
    if (owner) {
      throw new UsageError(
        `${owner} and ${protocol} cannot listen at the same address and port ${place}. ` +
          `Change --${owner}-port or --${protocol}-port.`,
      );
    }
    owners.set(place, protocol);
  }
}
