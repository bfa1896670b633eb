import { sumOfCounts } from "../../tensor/counts.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { badOutput } from "./errors.ts";

/** The sum of an output that counts tokens, or undefined if the response lacks it. */
export function countIn(outputs: readonly Tensor[], name: string, model: string): number | undefined {
  const output = outputs.find((each) => each.name === name);
  if (!output) return undefined;
  const total = sumOfCounts(output);
  if (total === undefined) throw badOutput(model, name, "must have an integer type");
  return total;
}
