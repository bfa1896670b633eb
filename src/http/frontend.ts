import type { Frontend, FrontendParts } from "../service/frontend.ts";
import { Cors } from "./cors.ts";
import type { InferenceOptions } from "./inference/handlers.ts";
import { createRouter } from "./router.ts";
import { protocolRoutes } from "./routes/table.ts";
import { openPort, PATIENCE, type PortOptions } from "./transport/port.ts";

export interface HttpOptions extends PortOptions, InferenceOptions {
  /** Whose pages may call the server from a browser, each as a browser writes it. */
  readonly allowedOrigins?: readonly string[];
}

export function startHttp(parts: FrontendParts, options: HttpOptions): Promise<Frontend> {
  const { service, access, budget, clock, log } = parts;
  const forwardPattern = access.forwardable(options.forwardPattern);
  const cors = new Cors(options.allowedOrigins);
  const handle = createRouter(protocolRoutes(service, { ...options, forwardPattern }), access, cors, options);
  return openPort("http", options, { budget, clock, log, handle, mark: cors.marker, patience: PATIENCE });
}
