import { invalid, quote } from "../../base/status.ts";
import type { Service } from "../../service/api.ts";
import type { JsonObject } from "../../tensor/json/reader.ts";
import { operation, type Route } from "./route.ts";

const EXAMPLE = 'Send {"traffic": "1:90,2:10"}.';

export function trafficRoutes(service: Service): Route[] {
  const route = { path: "/v2/models/{name}/traffic", group: "model-repository" } as const;
  return [
    { ...route, method: "GET", handle: operation(({ name }) => service.traffic.get(name)) },
    {
      ...route,
      method: "POST",
      handle: operation(({ name }, body) => service.traffic.set(name, trafficIn(body))),
    },
    {
      ...route,
      method: "DELETE",
      handle: operation(async ({ name }) => (await service.traffic.clear(name)) ?? {}),
    },
  ];
}

function trafficIn(request: JsonObject): string {
  const stray = [...request.keys()].find((field) => field !== "traffic");
  if (stray !== undefined) throw invalid(`unknown field ${quote(stray)}. ${EXAMPLE}`);
  const traffic = request.get("traffic");
  if (typeof traffic !== "string") throw invalid(`'traffic' must be a string. ${EXAMPLE}`);
  return traffic;
}
