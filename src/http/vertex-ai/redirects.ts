import { unavailable } from "../../base/status.ts";
import type { Route, RouteHandler } from "../routes/route.ts";

const METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8";

const forbid: RouteHandler = (exchange) =>
  exchange.refuse(403, "X-Vertex-Ai-Triton-Redirect only reads and infers. Use the HTTP port for this.");

/** Vertex AI only posts. Each route keeps its group, and so the key and the restriction that it has on HTTP. */
export function redirectRoutes(
  protocolRoutes: readonly Route[],
  renderMetrics: (() => Promise<string>) | undefined,
): Route[] {
  const metrics: RouteHandler = (exchange) => {
    if (!renderMetrics) throw unavailable("metrics are off. Start the server with --allow-metrics=true.");
    renderMetrics()
      .then((page) => exchange.send(200, ["Content-Type", METRICS_TYPE], Buffer.from(page)))
      .catch((thrown) => exchange.fail(thrown));
  };
  return [
    ...protocolRoutes
      .filter(({ path }) => path.startsWith("/v2"))
      .map(
        (route): Route => ({ ...route, method: "POST", handle: isOffered(route) ? route.handle : forbid }),
      ),
    { method: "POST", path: "/metrics", group: "statistics", handle: metrics },
  ];
}

/** Whoever may predict can send the header, so nothing that changes the server or shows its settings is offered. */
function isOffered({ method, path, group }: Route): boolean {
  if (group === "trace" || group === "logging") return false;
  return method === "GET" || group === "inference" || path.endsWith("/index");
}
