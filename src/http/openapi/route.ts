import type { Service } from "../../service/api.ts";
import type { Route } from "../routes/route.ts";

export function withOpenApi(routes: readonly Route[], _service: Service): Route[] {
  return [...routes];
}
