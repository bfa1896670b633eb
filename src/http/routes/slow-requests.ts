import { quote, StatusError } from "../../base/status.ts";
import type { Service } from "../../service/api.ts";
import { operation, type Route } from "./route.ts";

/** An answer is made in one step, so a server with many models lists only the slowest. */
const MAX_LISTED = 1000;

/** They show the names of keys and other clients' ids, so they need what the trace settings need. */
export function slowRequestRoutes(service: Service): Route[] {
  const list = operation(({ name }) => ({ requests: service.slowRequests.list(name).slice(0, MAX_LISTED) }));
  const find = operation(({ id = "" }) => {
    const requests = service.slowRequests.find(id).slice(0, MAX_LISTED);
    if (requests.length > 0) return { requests };
    throw new StatusError(
      "NOT_FOUND",
      `request ${quote(id)} is not among this server's slowest recent ones. --log-access logs every request.`,
    );
  });
  return [
    { method: "GET", path: "/v2[/models/{name}]/slow_requests", group: "trace", handle: list },
    { method: "GET", path: "/v2/slow_requests/{id}", group: "trace", handle: find },
  ];
}
