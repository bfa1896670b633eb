import { ELEMENT_BYTES } from "../tensor/datatype.ts";
import { countStrings } from "../tensor/strings.ts";
import { elementCount, type Tensor } from "../tensor/tensor.ts";

/** Whether a tensor has as much data as its shape says. A recording holds no other. */
export function isWellFormed({ datatype, shape, data }: Tensor): boolean {
  if (!shape.every((size) => Number.isSafeInteger(size) && size >= 0)) return false;
  const count = datatype === "BYTES" ? countStrings(data) : data.length / ELEMENT_BYTES[datatype];
  return count === elementCount(shape);
}
