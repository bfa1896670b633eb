import type { Frontend, FrontendParts, ListenOptions } from "../service/frontend.ts";
import type { InferenceOptions } from "./inference/handlers.ts";
import { createRouter } from "./router.ts";
import { protocolRoutes } from "./routes/table.ts";
import { openPort, PATIENCE } from "./transport/port.ts";

export interface HttpOptions extends ListenOptions, InferenceOptions {}

export function startHttp(parts: FrontendParts, options: HttpOptions): Promise<Frontend> {
  const { service, access, budget, clock, log } = parts;
  const handle = createRouter(protocolRoutes(service, options), access, options.maxInputBytes);
  return openPort("http", options, { budget, clock, log, handle, patience: PATIENCE });
}
