import type { Service } from "../../service/api.ts";
import { operation, type Route } from "../routes/route.ts";

/** Adds the route that describes them all. Its code loads on first use. */
export function withOpenApi(routes: readonly Route[], service: Service): Route[] {
  const handle = operation(async () => {
    const { openApiDocument } = await import("./document.ts");
    return openApiDocument(all, service.serverMetadata().version);
  });
  const all: Route[] = [...routes, { method: "GET", path: "/openapi.json", group: "metadata", handle }];
  return all;
}
