import { allowedOf } from "../../access/key-use.ts";
import { configToJson } from "../../config/json.ts";
import type { Service } from "../../service/api.ts";
import { type InferenceOptions, InferenceRoutes } from "../inference/handlers.ts";
import { ModelIds } from "../openai/model-ids.ts";
import { openAiRoutes } from "../openai/routes.ts";
import { ServedModels } from "../openai/served-model.ts";
import { taskRoutes } from "../tasks/routes.ts";
import { loadModel, regionOf, repositoryIndex, requireReady, settingsOf, unloadModel } from "./operations.ts";
import { operation, probe, type Route, type RouteHandler } from "./route.ts";
import { slowRequestRoutes } from "./slow-requests.ts";
import { trafficRoutes } from "./traffic.ts";

const MODEL = "/v2/models/{name}[/versions/{version}]";
const REPOSITORY = "/v2/repository[/{repository}]";
const TRACE = "/v2[/models/{name}]/trace/setting";
const SYSTEM_MEMORY = "/v2/systemsharedmemory";
const CUDA_MEMORY = "/v2/cudasharedmemory";
const REGION = "/region/{name}";

const KEEPS_TO_LIST = { keepsToList: true } as const;

type Row = readonly [
  method: Route["method"],
  path: string,
  handle: RouteHandler,
  rule?: typeof KEEPS_TO_LIST,
];

/** KServe v2, Triton's extensions, and the routes of OpenAI and others. The first match wins, so the busiest come first. */
export function protocolRoutes(
  service: Service,
  options: InferenceOptions,
  inference: InferenceRoutes = new InferenceRoutes(service, options),
): Route[] {
  const { sharedMemory: memory, tracing, logging } = service;
  const models = new ServedModels(service, inference, new ModelIds(service, options.loraSeparator));
  const statistics = operation(({ name, version }, _, key) => ({
    model_stats: allowedOf(key, service.statistics(name, version)),
  }));

  return [
    ...group("inference", [
      ["POST", `${MODEL}/infer`, inference.infer],
      ["POST", `${MODEL}/generate`, inference.generate],
      ["POST", `${MODEL}/generate_stream`, inference.generateStream],
    ]),
    ...openAiRoutes(service, models),
    ...group("health", [
      ["GET", "/v2/health/live", probe(() => service.isLive())],
      ["GET", "/v2/health/ready", probe(() => service.isReady())],
      ["GET", `${MODEL}/ready`, operation((params) => requireReady(service, params))],
    ]),
    ...group("statistics", [
      ["GET", "/v2/models/stats", statistics, KEEPS_TO_LIST],
      ["GET", `${MODEL}/stats`, statistics],
    ]),
    ...group("metadata", [
      ["GET", "/v2", operation(() => service.serverMetadata()), KEEPS_TO_LIST],
      ["GET", MODEL, operation(({ name, version }) => service.modelMetadata(name, version))],
    ]),
    ...taskRoutes(service, models),
    ...group("model-config", [
      [
        "GET",
        `${MODEL}/config`,
        operation(async (at) => configToJson(await service.modelConfig(at.name, at.version))),
      ],
    ]),
    ...group("model-repository", [
      [
        "POST",
        `${REPOSITORY}/index`,
        operation((_, request, key) => repositoryIndex(service, request, key)),
        KEEPS_TO_LIST,
      ],
      [
        "POST",
        `${REPOSITORY}/models/{name}/load`,
        operation((at, request, key) => loadModel(service, at, request, key)),
      ],
      [
        "POST",
        `${REPOSITORY}/models/{name}/unload`,
        operation((at, request, key) => unloadModel(service, at, request, key)),
      ],
    ]),
    ...group("shared-memory", [
      ["GET", `${SYSTEM_MEMORY}[${REGION}]/status`, operation(({ name }) => memory.systemStatus(name))],
      [
        "POST",
        `${SYSTEM_MEMORY}${REGION}/register`,
        operation(({ name }, request) => memory.registerSystem(regionOf(name, request))),
      ],
      [
        "POST",
        `${SYSTEM_MEMORY}[${REGION}]/unregister`,
        operation(({ name }) => memory.unregisterSystem(name)),
      ],
      ["GET", `${CUDA_MEMORY}[${REGION}]/status`, operation(({ name }) => memory.cudaStatus(name))],
      ["POST", `${CUDA_MEMORY}${REGION}/register`, operation(({ name }) => memory.registerCuda(name))],
      ["POST", `${CUDA_MEMORY}[${REGION}]/unregister`, operation(({ name }) => memory.unregisterCuda(name))],
    ]),
    ...group("trace", [
      ["GET", TRACE, operation(({ name }) => tracing.get(name))],
      ["POST", TRACE, operation(({ name }, request) => tracing.update(name, settingsOf(request)))],
    ]),
    ...slowRequestRoutes(service),
    ...trafficRoutes(service),
    ...group("logging", [
      ["GET", "/v2/logging", operation(() => logging.get())],
      ["POST", "/v2/logging", operation((_, request) => logging.update(settingsOf(request)))],
    ]),
  ];
}

function group(name: Route["group"], rows: readonly Row[]): Route[] {
  return rows.map(([method, path, handle, rule]) => ({ method, path, group: name, handle, ...rule }));
}
