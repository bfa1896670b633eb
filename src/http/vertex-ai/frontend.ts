import type { Frontend } from "../../network/frontend.ts";
import type { FrontendParts } from "../../service/api.ts";
import type { VertexAiOptions } from "../cloud/options.ts";
import { openCloudPort } from "../cloud/port.ts";
import { contentTypeFraming, type Framing, HEADER_FRAMING } from "../inference/framing.ts";
import { InferenceRoutes } from "../inference/handlers.ts";
import { probe, type RouteHandler } from "../routes/route.ts";
import { protocolRoutes } from "../routes/table.ts";
import { DefaultModel } from "./default-model.ts";
import { redirectRoutes } from "./redirects.ts";

/** As in Triton, only the request has the length in its type. */
const FRAMING: Framing = {
  ...contentTypeFraming("application/vnd.vertex-ai-triton.binary+json"),
  headers: HEADER_FRAMING.headers,
};

/** `renderMetrics` is undefined if metrics are off. */
export async function startVertexAi(
  parts: FrontendParts,
  given: VertexAiOptions,
  renderMetrics: (() => Promise<string>) | undefined,
): Promise<Frontend> {
  const { service, access } = parts;
  const options = { ...given, forwardPattern: access.forwardable(given.forwardPattern) };
  const inference = new InferenceRoutes(service, options, FRAMING);
  const model = new DefaultModel(service, options.defaultModel);
  const predict: RouteHandler = (exchange, params, body) => {
    const name = model.name();
    if (exchange.record) exchange.record.model = name;
    exchange.call.key?.permit(name);
    inference.infer(exchange, { ...params, name }, body);
  };

  const frontend = await openCloudPort(parts, options, (routerOf) => {
    // Vertex AI's paths are plain text and no patterns, so they are compared here and routed under these names.
    const own = routerOf([
      { method: "POST", path: "/predict", group: "inference", keepsToList: true, handle: predict },
      { method: "GET", path: "/health", group: "health", handle: probe(() => service.isReady()) },
    ]);
    const redirected = routerOf(redirectRoutes(protocolRoutes(service, options, inference), renderMetrics));
    return (exchange) => {
      const { method, url = "", headers } = exchange.request;
      const [path] = url.split("?");
      const redirect = headers["x-vertex-ai-triton-redirect"];
      const isPredict = path === options.predictRoute;
      if (path === options.healthRoute && (method === "GET" || !isPredict)) own(exchange, "/health");
      else if (!isPredict) exchange.refuse(404, "Not Found");
      else if (redirect === undefined) own(exchange, "/predict");
      else redirected(exchange, `/${redirect}`);
    };
  });
  return { ...frontend, checkModels: () => void model.name() };
}
