import type { Clock } from "../../base/clock.ts";
import type { Catalog } from "../../lifecycle/catalog.ts";

/** What the console looks into. */
export interface ConsoleSource {
  readonly catalog: Catalog;
  readonly clock: Clock;
  /** Whether clients may load and unload models. */
  readonly controllable: boolean;
}
