import { StringDecoder } from "node:string_decoder";
import type { Pace, Steps } from "../base/steps.ts";
import type { TensorActivity } from "../contract/call.ts";
import { type Datatype, ELEMENT_BYTES } from "../tensor/datatype.ts";
import { writeElements } from "../tensor/json/write-tensor.ts";
import { JsonWriter } from "../tensor/json/writer.ts";
import { piecesOf } from "../tensor/payload.ts";
import { countStrings } from "../tensor/strings.ts";
import type { Tensor } from "../tensor/tensor.ts";

export interface TracedTensor extends Omit<Tensor, "data"> {
  readonly activity: TensorActivity;
  /** A copy. Undefined if it did not fit the bounds. */
  readonly data: Buffer | undefined;
}

/** As Triton writes it: the elements, and the sizes of the shape, are each one string with commas. */
export function* tensorRecord(id: number, tensor: TracedTensor, pace: Pace): Steps<string> {
  const { activity, name, datatype, shape, data } = tensor;
  const isShown = data !== undefined && hasWholeElements(datatype, data);
  const elements = isShown ? yield* escapedElements({ name, datatype, shape, data }, pace) : "";
  return (
    `{"id":${id},"activity":"${activity}","tensor":{"name":${JSON.stringify(name)},"data":"${elements}",` +
    `"shape":"${shape.join(",")}","dtype":"${datatype}"${isShown ? "" : ',"data_omitted":true'}}}`
  );
}

/** Nothing has checked the bytes of an output, and the end of a trace must not throw. */
function hasWholeElements(datatype: Datatype, data: Buffer): boolean {
  return datatype === "BYTES"
    ? countStrings(data) !== undefined
    : data.length % ELEMENT_BYTES[datatype] === 0;
}

/** What stands between the quotes of a JSON string. */
function* escapedElements(tensor: Tensor, pace: Pace): Steps<string> {
  const writer = new JsonWriter();
  // Triton writes truth values as 0 and 1.
  yield* writeElements(writer, tensor.datatype === "BOOL" ? { ...tensor, datatype: "UINT8" } : tensor);
  const decoder = new StringDecoder(); // A piece may end within a character.
  let text = "";
  for (const piece of piecesOf(writer.take())) {
    text += JSON.stringify(decoder.write(piece)).slice(1, -1);
    if (pace.due(piece.length)) yield;
  }
  return text;
}
