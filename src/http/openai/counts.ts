import { ELEMENT_BYTES } from "../../tensor/datatype.ts";
import { flatten } from "../../tensor/payload.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { badOutput } from "./errors.ts";

/** The sum of an output that counts tokens, or undefined if the response lacks it. */
export function countIn(outputs: readonly Tensor[], name: string, model: string): number | undefined {
  const output = outputs.find((each) => each.name === name);
  if (!output) return undefined;
  if (!output.datatype.includes("INT")) throw badOutput(model, name, "must have an integer type");
  const size = ELEMENT_BYTES[output.datatype];
  const data = flatten(output.data);
  let total = 0;
  for (let at = 0; at < data.length; at += size) total += data.readUIntLE(at, Math.min(size, 4));
  return total;
}
