import type { Frontend } from "../network/frontend.ts";
import type { FrontendParts, Service } from "../service/api.ts";
import type { ConsoleSource } from "../service/console/source.ts";
import { consoleRoutes } from "./console/routes.ts";
import { Cors } from "./cors.ts";
import type { InferenceOptions } from "./inference/handlers.ts";
import { withOpenApi } from "./openapi/route.ts";
import { createRouter } from "./router.ts";
import type { Route } from "./routes/route.ts";
import { protocolRoutes } from "./routes/table.ts";
import type { Handler } from "./transport/connection.ts";
import { HTTP_TIMEOUTS, openPort, type PortOptions } from "./transport/port.ts";

export interface HttpOptions extends PortOptions, InferenceOptions {
  /** Whose pages may call the server from a browser, each as a browser writes it. */
  readonly allowedOrigins?: readonly string[];
}

/** All that the port serves. Without a `source` there is no console. */
export function httpRoutes(service: Service, options: InferenceOptions, source?: ConsoleSource): Route[] {
  return withOpenApi([...protocolRoutes(service, options), ...consoleRoutes(source)], service);
}

export function startHttp(
  parts: FrontendParts,
  options: HttpOptions,
  source?: ConsoleSource,
): Promise<Frontend> {
  const { service, access } = parts;
  const forwardPattern = access.forwardable(options.forwardPattern);
  const cors = new Cors(options.allowedOrigins);
  const handle = createRouter(
    httpRoutes(service, { ...options, forwardPattern }, source),
    access,
    cors,
    options,
  );
  return openServicePort(parts, options, cors, handle);
}

export function openServicePort(
  { service, budget, clock, log }: FrontendParts,
  options: PortOptions,
  cors: Cors,
  handle: Handler,
): Promise<Frontend> {
  return openPort("http", options, {
    budget,
    clock,
    log,
    handle,
    slowRequests: service.slowRequests,
    mark: cors.marker,
    timeouts: HTTP_TIMEOUTS,
  });
}
