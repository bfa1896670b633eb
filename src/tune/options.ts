import type { Tolerances } from "../compare/tolerance.ts";
import type { Shapes } from "./made-up.ts";
import type { ServerChoices } from "./server-slot.ts";

export interface TuneOptions extends ServerChoices {
  /** A model's folder. */
  readonly path: string;
  readonly recording: string | undefined;
  readonly shapes: Shapes;
  readonly p99Ms: number | undefined;
  readonly maxClients: number;
  readonly tolerances: Tolerances | undefined;
  readonly budgetSecs: number;
  readonly write: boolean;
}
