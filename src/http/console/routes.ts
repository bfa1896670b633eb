import { configToJson } from "../../config/json.ts";
import type { Insight } from "../../service/insight/insight.ts";
import type { Subject } from "../../service/insight/subject.ts";
import { operation, type Route, type RouteHandler } from "../routes/route.ts";

const file: RouteHandler = (exchange, { name }) => {
  import("./files.ts")
    .then(({ sendFile }) => sendFile(exchange, name || "index.html"))
    .catch((thrown) => exchange.fail(thrown));
};

/** The page holds no data, so it needs no key. The code behind these routes loads on first use. */
export function consoleRoutes(subject: Subject | undefined): Route[] {
  if (!subject) return [];
  let loaded: Promise<Insight> | undefined;
  const insight = (): Promise<Insight> =>
    (loaded ??= import("../../service/insight/insight.ts").then(({ Insight }) => new Insight(subject)));

  return [
    { method: "GET", path: "/", group: "health", handle: file },
    { method: "GET", path: "/console/assets/{name}", group: "health", handle: file },
    {
      method: "GET",
      path: "/console/internal/activity",
      group: "statistics",
      handle: operation(async () => (await insight()).activity()),
    },
    {
      method: "GET",
      path: "/console/internal/models/{name}/versions/{version}/config",
      group: "model-config",
      handle: operation(async ({ name, version }) => configToJson((await insight()).config(name, version))),
    },
    {
      method: "GET",
      path: "/console/internal/models/{name}/failures",
      group: "model-repository",
      handle: operation(async ({ name }) => (await insight()).failures(name)),
    },
  ];
}
