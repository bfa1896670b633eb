import type { Service } from "../service/api.ts";
import type { Frontend, FrontendParts } from "../service/frontend.ts";
import type { Subject } from "../service/insight/subject.ts";
import { consoleRoutes } from "./console/routes.ts";
import { Cors } from "./cors.ts";
import type { InferenceOptions } from "./inference/handlers.ts";
import { withOpenApi } from "./openapi/route.ts";
import { createRouter } from "./router.ts";
import type { Route } from "./routes/route.ts";
import { protocolRoutes } from "./routes/table.ts";
import { openPort, PATIENCE, type PortOptions } from "./transport/port.ts";

export interface HttpOptions extends PortOptions, InferenceOptions {
  /** Whose pages may call the server from a browser, each as a browser writes it. */
  readonly allowedOrigins?: readonly string[];
}

/** All that the port serves. Without a `subject` there is no console. */
export function httpRoutes(service: Service, options: InferenceOptions, subject?: Subject): Route[] {
  return withOpenApi([...protocolRoutes(service, options), ...consoleRoutes(subject)], service);
}

export function startHttp(parts: FrontendParts, options: HttpOptions, subject?: Subject): Promise<Frontend> {
  const { service, access, budget, clock, log } = parts;
  const forwardPattern = access.forwardable(options.forwardPattern);
  const cors = new Cors(options.allowedOrigins);
  const handle = createRouter(
    httpRoutes(service, { ...options, forwardPattern }, subject),
    access,
    cors,
    options,
  );
  return openPort("http", options, { budget, clock, log, handle, mark: cors.marker, patience: PATIENCE });
}
