import type { Frontend } from "../../network/frontend.ts";
import type { FrontendParts } from "../../service/api.ts";
import { Cors } from "../cors.ts";
import { type HttpOptions, openServicePort } from "../frontend.ts";
import { createRouter, type Router } from "../router.ts";
import type { Route } from "../routes/route.ts";
import type { Handler } from "../transport/connection.ts";
import type { Exchange } from "../transport/exchange.ts";

/** The port of a cloud's endpoint. `handlerOf` gets the maker of routers, which apply HTTP's rules of access. */
export function openCloudPort(
  parts: FrontendParts,
  options: HttpOptions,
  handlerOf: (routerOf: (routes: readonly Route[]) => Router) => Handler,
): Promise<Frontend> {
  const cors = new Cors(options.allowedOrigins);
  const route = handlerOf((routes) => createRouter(routes, parts.access, cors, options));
  function handle(exchange: Exchange): void {
    // As in Triton, no answer is compressed: the clouds do not promise to pass Content-Encoding on.
    delete exchange.headers["accept-encoding"];
    route(exchange);
  }
  return openServicePort(parts, options, cors, handle);
}
