import { lazily } from "../../base/limits.ts";
import { configToJson } from "../../config/json.ts";
import type { ConsoleSource } from "../../service/console/source.ts";
import { operation, type Route, type RouteHandler } from "../routes/route.ts";

const files = lazily(() => import("./files.ts"));
const uses = lazily(() => import("./use.ts"));

const file: RouteHandler = (exchange, { name }) => {
  files()
    .then(({ sendFile }) => sendFile(exchange, name || "index.html"))
    .catch((thrown) => exchange.fail(thrown));
};

/** The page holds no data, so it needs no key. The code behind these routes loads on first use. */
export function consoleRoutes(source: ConsoleSource | undefined): Route[] {
  if (!source) return [];
  const queries = lazily(
    async () => new (await import("../../service/console/queries.ts")).ConsoleQueries(source),
  );

  return [
    { method: "GET", path: "/", group: "health", handle: file },
    { method: "GET", path: "/console/assets/{name}", group: "health", handle: file },
    {
      method: "GET",
      path: "/console/internal/activity",
      group: "statistics",
      keepsToList: true,
      handle: operation(async (_params, _request, key) => (await queries()).activity(key)),
    },
    {
      method: "GET",
      path: "/console/internal/index",
      group: "model-repository",
      keepsToList: true,
      handle: operation(async (_params, _request, key) => (await queries()).index(key)),
    },
    {
      method: "GET",
      path: "/console/internal/models/{name}/versions/{version}/config",
      group: "model-config",
      handle: (exchange, params, body) => {
        const namespace = /[?&]namespace=(\w+)/.exec(exchange.request.url ?? "")?.[1];
        const config = operation(async ({ name, version }) =>
          configToJson((await queries()).config(name, version, namespace)),
        );
        config(exchange, params, body);
      },
    },
    {
      method: "GET",
      path: "/console/internal/models/{name}/versions/{version}/use",
      group: "model-config",
      handle: operation(async ({ name, version }) => {
        const [{ modelUse }, asked] = await Promise.all([uses(), queries()]);
        return modelUse(asked.description(name, version), asked.versions(name));
      }),
    },
    {
      method: "GET",
      path: "/console/internal/models/{name}/dependents",
      group: "model-repository",
      handle: operation(async ({ name }, _request, key) => (await queries()).dependents(name, key)),
    },
    {
      method: "GET",
      path: "/console/internal/models/{name}/failures",
      group: "model-repository",
      handle: operation(async ({ name }) => (await queries()).failures(name)),
    },
  ];
}
