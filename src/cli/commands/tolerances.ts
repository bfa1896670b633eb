import { messageOf } from "../../base/status.ts";
import { parseTolerances, ROUNDING, type Tolerances } from "../../compare/tolerance.ts";
import { UsageError } from "../usage-error.ts";

/** From the values of `--tolerance`. */
export function tolerancesOf(texts: readonly string[]): Tolerances {
  try {
    return parseTolerances(texts, { distance: ROUNDING });
  } catch (error) {
    throw new UsageError(`--tolerance: ${messageOf(error)}`);
  }
}
