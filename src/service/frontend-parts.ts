import type { Access } from "../access/access.ts";
import type { ByteBudget } from "../base/budget.ts";
import type { Clock } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import type { Service } from "./api.ts";

/** What a protocol is given. */
export interface FrontendParts {
  readonly service: Service;
  readonly access: Access;
  /** Shared by all protocols. Bytes are taken as they arrive or inflate, never on a client's word. */
  readonly budget: ByteBudget;
  readonly clock: Clock;
  readonly log: Log;
}
