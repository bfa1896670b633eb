import { ELEMENT_BYTES } from "./datatype.ts";
import { flatten } from "./payload.ts";
import type { Tensor } from "./tensor.ts";

/** The sum of a tensor of counts, or undefined if they are not integers. */
export function sumOfCounts({ datatype, data }: Tensor): number | undefined {
  if (!datatype.includes("INT")) return undefined;
  const size = ELEMENT_BYTES[datatype];
  const bytes = flatten(data);
  let total = 0;
  for (let at = 0; at + size <= bytes.length; at += size) total += bytes.readUIntLE(at, Math.min(size, 4));
  return total;
}
