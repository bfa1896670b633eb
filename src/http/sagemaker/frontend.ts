import type { KeyUse } from "../../access/key-use.ts";
import type { Frontend } from "../../network/frontend.ts";
import type { FrontendParts, Service } from "../../service/api.ts";
import type { SageMakerOptions } from "../cloud/options.ts";
import { openCloudPort } from "../cloud/port.ts";
import { asString } from "../fields.ts";
import { contentTypeFraming } from "../inference/framing.ts";
import { InferenceRoutes } from "../inference/handlers.ts";
import { operation, probe, type Route, type RouteHandler } from "../routes/route.ts";
import { LoadedModels } from "./loaded-models.ts";
import { invokeStatus, loadStatus } from "./out-of-memory.ts";

const FRAMING = contentTypeFraming("application/vnd.sagemaker-triton.binary+json");
/** Triton's. The error that it leads to names the variable to set. */
const NO_MODEL = "unspecified_SAGEMAKER_TRITON_DEFAULT_MODEL_NAME";

export function startSageMaker(parts: FrontendParts, options: SageMakerOptions): Promise<Frontend> {
  const forwardPattern = parts.access.forwardable(options.forwardPattern);
  const routes = sageMakerRoutes(parts.service, { ...options, forwardPattern });
  return openCloudPort(parts, options, (routerOf) => routerOf(routes));
}

export function sageMakerRoutes(service: Service, options: SageMakerOptions): Route[] {
  const { infer, generate, generateStream } = new InferenceRoutes(service, options, FRAMING);
  const run = { infer, generate, generate_stream: generateStream }[options.inferenceType];
  const models = new LoadedModels(service, options.modelsDirectory);
  const ping = probe(() => (options.pingMode === "live" ? service.isLive() : service.isReady()));

  const invoke =
    (modelOf: (name: string, key: KeyUse | undefined) => string): RouteHandler =>
    (exchange, params, body) => {
      const name = modelOf(params.name, exchange.call.key);
      if (exchange.record) exchange.record.model = name;
      exchange.call.key?.permit(name);
      run(exchange, { ...params, name }, body);
    };
  const load: RouteHandler = (exchange, params, body) => {
    const target = exchange.headers["x-amzn-sagemaker-target-model"]?.toString();
    operation((_, request) =>
      models.load(
        asString(request.get("model_name"), "model_name"),
        asString(request.get("url"), "url"),
        target,
      ),
    )(exchange, params, body);
  };

  const group = "model-repository";
  const keepsToList = true;
  return [
    {
      method: "POST",
      path: "/invocations",
      group: "inference",
      keepsToList,
      handle: invoke(() => options.defaultModel ?? NO_MODEL),
    },
    {
      method: "POST",
      path: "/models/{name}/invoke",
      group: "inference",
      keepsToList,
      handle: invoke((name, key) => models.servedAs(name, key)),
      errorStatus: invokeStatus,
    },
    { method: "GET", path: "/ping", group: "health", handle: ping },
    { method: "POST", path: "/ping", group: "health", handle: ping },
    { method: "POST", path: "/models[/]", group, handle: load, errorStatus: loadStatus },
    {
      method: "GET",
      path: "/models[/]",
      group,
      keepsToList,
      handle: operation((_params, _request, key) => ({ models: models.list(key) })),
    },
    {
      method: "GET",
      path: "/models/{name}",
      group,
      keepsToList,
      handle: operation(({ name }, _, key) => models.describe(name, key)),
    },
    {
      method: "DELETE",
      path: "/models/{name}",
      group,
      keepsToList,
      handle: operation(({ name }, _, key) => models.unload(name, key)),
    },
  ];
}
