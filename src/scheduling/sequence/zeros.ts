import { type Datatype, ELEMENT_BYTES } from "../../tensor/datatype.ts";
import { elementCount, type Shape, type Tensor } from "../../tensor/tensor.ts";

const EMPTY_STRING_BYTES = 4;

/** Strings are empty. */
export function zeros(name: string, datatype: Datatype, shape: Shape): Tensor {
  const data = Buffer.alloc(elementCount(shape) * (ELEMENT_BYTES[datatype] || EMPTY_STRING_BYTES));
  return { name, datatype, shape, data };
}
