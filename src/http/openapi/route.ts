import { lazily } from "../../base/limits.ts";
import type { Service } from "../../service/api.ts";
import { operation, type Route } from "../routes/route.ts";

const document = lazily(() => import("./document.ts"));

/** Adds the route that describes them all. Its code loads on first use. */
export function withOpenApi(routes: readonly Route[], service: Service): Route[] {
  const handle = operation(async () => {
    const { openApiDocument } = await document();
    return openApiDocument(all, service.serverMetadata().version);
  });
  const all: Route[] = [
    ...routes,
    { method: "GET", path: "/openapi.json", group: "metadata", keepsToList: true, handle },
  ];
  return all;
}
