import type { TensorActivity } from "../contract/call.ts";
import { type Datatype, ELEMENT_BYTES } from "../tensor/datatype.ts";
import { writeElements } from "../tensor/json/write-tensor.ts";
import { JsonWriter } from "../tensor/json/writer.ts";
import { flatten } from "../tensor/payload.ts";
import { countStrings } from "../tensor/strings.ts";
import type { Tensor } from "../tensor/tensor.ts";

export interface TracedTensor extends Omit<Tensor, "data"> {
  readonly activity: TensorActivity;
  /** A copy. Undefined if it did not fit the bounds. */
  readonly data: Buffer | undefined;
}

/** As Triton writes it: the elements, and the sizes of the shape, are each one string with commas. */
export function tensorRecord(id: number, { activity, name, datatype, shape, data }: TracedTensor): object {
  const isShown = data !== undefined && hasWholeElements(datatype, data);
  const elements = isShown ? elementsOf({ name, datatype, shape, data }) : "";
  const tensor = { name, data: elements, shape: shape.join(","), dtype: datatype };
  return { id, activity, tensor: isShown ? tensor : { ...tensor, data_omitted: true } };
}

/** Nothing has checked the bytes of an output, and the end of a trace must not throw. */
function hasWholeElements(datatype: Datatype, data: Buffer): boolean {
  return datatype === "BYTES"
    ? countStrings(data) !== undefined
    : data.length % ELEMENT_BYTES[datatype] === 0;
}

function elementsOf(tensor: Tensor): string {
  const writer = new JsonWriter();
  // Triton writes truth values as 0 and 1.
  Array.from(writeElements(writer, tensor.datatype === "BOOL" ? { ...tensor, datatype: "UINT8" } : tensor));
  return flatten(writer.take()).toString();
}
