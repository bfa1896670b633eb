import type { Clock } from "../../base/clock.ts";
import type { Lifecycle } from "../../lifecycle/lifecycle.ts";
import type { Registry } from "../../metrics/registry.ts";
import type { Phase } from "./documents.ts";

/** What the console looks into. */
export interface ConsoleSource {
  readonly lifecycle: Lifecycle;
  readonly registry: Registry;
  readonly clock: Clock;
  /** Whether clients may load and unload models. */
  readonly controllable: boolean;
  phase(): Phase;
}
