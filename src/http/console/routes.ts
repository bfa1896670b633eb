import { configToJson } from "../../config/json.ts";
import { ConsoleQueries } from "../../service/console/queries.ts";
import type { ConsoleSource } from "../../service/console/source.ts";
import { operation, type Route, type RouteHandler } from "../routes/route.ts";
import { sendFile } from "./files.ts";

const file: RouteHandler = (exchange, { name }) => {
  sendFile(exchange, name || "index.html").catch((thrown) => exchange.fail(thrown));
};

/** The page holds no data, so it needs no key. */
export function consoleRoutes(source: ConsoleSource | undefined): Route[] {
  if (!source) return [];
  let made: ConsoleQueries | undefined;
  const queries = (): ConsoleQueries => (made ??= new ConsoleQueries(source));

  return [
    { method: "GET", path: "/", group: "health", handle: file },
    { method: "GET", path: "/console/assets/{name}", group: "health", handle: file },
    {
      method: "GET",
      path: "/console/internal/activity",
      group: "statistics",
      handle: operation(() => queries().activity()),
    },
    {
      method: "GET",
      path: "/console/internal/models/{name}/versions/{version}/config",
      group: "model-config",
      handle: operation(({ name, version }) => configToJson(queries().config(name, version))),
    },
    {
      method: "GET",
      path: "/console/internal/models/{name}/failures",
      group: "model-repository",
      handle: operation(({ name }) => queries().failures(name)),
    },
  ];
}
