import type { Service } from "../../service/api.ts";
import { operation, type Route } from "../routes/route.ts";
import { openApiDocument } from "./document.ts";

/** Adds the route that describes them all. */
export function withOpenApi(routes: readonly Route[], service: Service): Route[] {
  const handle = operation(() => openApiDocument(all, service.serverMetadata().version));
  const all: Route[] = [...routes, { method: "GET", path: "/openapi.json", group: "metadata", handle }];
  return all;
}
