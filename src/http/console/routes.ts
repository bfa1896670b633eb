import type { Subject } from "../../service/insight/subject.ts";
import type { Route } from "../routes/route.ts";

export function consoleRoutes(_subject: Subject | undefined): Route[] {
  return [];
}
