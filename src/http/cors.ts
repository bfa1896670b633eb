import type { IncomingMessage, ServerResponse } from "node:http";
import { needOf } from "../access/access.ts";
import { quote } from "../base/status.ts";
import type { Route } from "./routes/route.ts";
import type { Exchange } from "./transport/exchange.ts";

const PREFLIGHT_KEPT_SECS = "600";

/** Lets the pages of the listed origins read our answers. No cookie is ever allowed. */
export class Cors {
  readonly #origins: ReadonlySet<string | undefined>;

  constructor(origins: readonly string[] = []) {
    this.#origins = new Set(origins);
  }

  /** For every answer, errors included. Undefined with no list, since a header set early slows Node down. */
  get marker(): ((request: IncomingMessage, response: ServerResponse) => void) | undefined {
    if (this.#origins.size === 0) return undefined;
    return ({ headers: { origin = "" } }, response) => {
      response.setHeader("Vary", "Origin");
      if (!this.#origins.has(origin)) return;
      response.setHeader("Access-Control-Allow-Origin", origin);
      response.setHeader(
        "Access-Control-Expose-Headers",
        "Inference-Header-Content-Length, X-Request-Id, Retry-After",
      );
    };
  }

  /** A browser asks this first, and without the key. `routes` are those of the path. */
  answerPreflight(exchange: Exchange, routes: readonly Route[]): void {
    const { origin = "", "access-control-request-headers": wanted = "" } = exchange.request.headers;
    const methods = routes.filter((route) => needOf(route) !== "admin").map(({ method }) => method);
    // One path may fit an open route and, by another method, one of administration.
    const asked = exchange.request.headers["access-control-request-method"];
    if (methods.length === 0 || routes.some(({ method }) => method === asked && !methods.includes(method))) {
      exchange.refuse(403, "the pages of other sites may not administer this server.");
    } else if (!this.#origins.has(origin)) {
      exchange.refuse(403, `the origin ${quote(origin)} is not allowed. List it in --allowed-origin.`);
    } else {
      const allowed = {
        "Access-Control-Allow-Methods": [...new Set(methods)].join(", "),
        "Access-Control-Allow-Headers": wanted,
        "Access-Control-Max-Age": PREFLIGHT_KEPT_SECS,
      };
      exchange.send(200, Object.entries(allowed).flat());
    }
  }
}

export function isPreflight({ method, headers }: IncomingMessage): boolean {
  return method === "OPTIONS" && headers["access-control-request-method"] !== undefined;
}
