import type { ServerOptions } from "../../server/options.ts";
import { ignored, works } from "../flag.ts";
import type { Given } from "../given.ts";
import { UsageError } from "../usage-error.ts";
import { anyText, bool, choice, integer, nonEmpty, pair, port, type ValueType } from "../values.ts";
import { httpSettings } from "./http.ts";
import { MODEL_FLAGS } from "./models.ts";

const ONE_LOOP = "One event loop serves all HTTP connections.";
const CLOUD_PORT = 8080;

export const CLOUD_FLAGS = {
  allowSagemaker: works("allow-sagemaker", bool, false, "Serve SageMaker's routes, on --http-address."),
  sagemakerPort: works("sagemaker-port", port, CLOUD_PORT, "SageMaker's port."),
  sagemakerRange: works(
    "sagemaker-safe-port-range",
    pair(port, "-", port),
    undefined,
    "Refuse to start if another port lies outside this range.",
  ),
  sagemakerModels: works(
    "sagemaker-models-directory",
    nonEmpty("DIR"),
    "/opt/ml/models",
    "The only place from which SageMaker may load models.",
    { ours: true },
  ),
  sagemakerThreads: ignored("sagemaker-thread-count", integer(), ONE_LOOP),
  allowVertexAi: works("allow-vertex-ai", bool, false, "Serve Vertex AI's routes, on --http-address."),
  vertexAiPort: works(
    "vertex-ai-port",
    port,
    undefined,
    "Vertex AI's port; AIP_HTTP_PORT or 8080 unless set.",
  ),
  vertexAiThreads: ignored("vertex-ai-thread-count", integer(), ONE_LOOP),
  vertexAiModel: works(
    "vertex-ai-default-model",
    anyText("NAME"),
    undefined,
    "The model that predicts. Needed if several serve.",
  ),
};

export function sageMakerOptions(given: Given): ServerOptions["sageMaker"] {
  const { allowSagemaker, sagemakerPort, sagemakerRange, sagemakerModels } = CLOUD_FLAGS;
  if (!given.get(allowSagemaker)) {
    given.noteUnused([sagemakerPort, sagemakerRange, sagemakerModels], "without --allow-sagemaker");
    return undefined;
  }
  const types = choice("infer", "generate", "generate_stream");
  return {
    ...httpSettings(given),
    port: given.get(sagemakerPort),
    portFlag: sagemakerPort.name,
    reusePort: false,
    pingMode: variable("SAGEMAKER_TRITON_PING_MODE", choice("ready", "live")) ?? "ready",
    defaultModel: variable("SAGEMAKER_TRITON_DEFAULT_MODEL_NAME", anyText("NAME")),
    inferenceType: variable("SAGEMAKER_TRITON_INFERENCE_TYPE", types) ?? "infer",
    modelsDirectory: given.get(sagemakerModels),
  };
}

export function vertexAiOptions(given: Given): ServerOptions["vertexAi"] {
  const { allowVertexAi, vertexAiPort, vertexAiModel } = CLOUD_FLAGS;
  if (!given.get(allowVertexAi)) {
    given.noteUnused([vertexAiPort, vertexAiModel], "without --allow-vertex-ai");
    return undefined;
  }
  return {
    ...httpSettings(given),
    port: given.get(vertexAiPort) ?? variable("AIP_HTTP_PORT", port) ?? CLOUD_PORT,
    portFlag: vertexAiPort.name,
    reusePort: false,
    predictRoute: route("AIP_PREDICT_ROUTE"),
    healthRoute: route("AIP_HEALTH_ROUTE"),
    defaultModel: given.get(vertexAiModel) || undefined,
  };
}

/**
 * The flags that Vertex AI's environment stands for, to go before the user's. A command line that names its own
 * repository must ask for the endpoint: without it, it may serve Vertex AI on the HTTP port or behind a proxy.
 */
export function vertexAiDefaults(given: Given): string[] {
  const hasRepository = given.has(MODEL_FLAGS.repository) || given.has(MODEL_FLAGS.store);
  const storage = hasRepository ? undefined : variable("AIP_STORAGE_URI", anyText("URI"));
  const flags = storage ? [`--model-repository=${storage}`] : [];
  if (variable("AIP_MODE", anyText("MODE")) !== "PREDICTION") return flags;
  const asked = given.all(CLOUD_FLAGS.allowVertexAi).at(-1);
  if (asked ?? !hasRepository)
    return [...flags, "--allow-vertex-ai=true", "--allow-http=false", "--allow-grpc=false"];
  if (asked === undefined)
    given.note(
      "AIP_MODE has no effect beside --model-repository. For Vertex AI's routes, add --allow-vertex-ai.",
    );
  return flags;
}

/** SageMaker keeps the ports outside the range for itself. */
export function checkSafePorts(given: Given, options: ServerOptions): void {
  const range = given.get(CLOUD_FLAGS.sagemakerRange);
  if (!options.sageMaker || !range) return;
  const [least, most] = range;
  const others = { HTTP: options.http, GRPC: options.grpc, metrics: options.metricsListener };
  for (const [protocol, listener] of Object.entries(others)) {
    if (!listener || (listener.port >= least && listener.port <= most)) continue;
    throw new UsageError(
      `The server cannot listen to ${protocol} requests at port ${listener.port}, allowed port range is ` +
        `[${least}, ${most}]. Change --${protocol.toLowerCase()}-port.`,
    );
  }
}

function route(name: string): string {
  const path = variable(name, anyText("PATH"));
  if (path?.startsWith("/")) return path;
  const fault = path === undefined ? "is not defined" : "is no path";
  throw new UsageError(`${name} ${fault} for Vertex AI endpoint. Set it to a path that starts with a slash.`);
}

/** An empty one counts as not set. */
function variable<T>(name: string, type: ValueType<T>): T | undefined {
  const text = process.env[name];
  try {
    return text ? type.parse(text) : undefined;
  } catch (error) {
    throw error instanceof UsageError ? new UsageError(`Invalid ${name}: ${error.message}`) : error;
  }
}
