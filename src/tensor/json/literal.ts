import type { Datatype } from "../datatype.ts";
import { readTensorData } from "./read-tensor.ts";
import { JsonReader } from "./reader.ts";

const ALLOCATOR = { allocate: (_: string, bytes: number): Buffer => Buffer.allocUnsafe(bytes) };

/** The bytes of one element, written as in JSON. Undefined if the datatype cannot hold it. */
export function elementOf(text: string, datatype: Exclude<Datatype, "BYTES">): Buffer | undefined {
  try {
    const reader = new JsonReader(Buffer.from(text));
    const steps = readTensorData(reader, { name: "", datatype, shape: [1] }, ALLOCATOR);
    let step = steps.next();
    while (!step.done) step = steps.next();
    return reader.atEnd() ? step.value : undefined;
  } catch {
    return undefined;
  }
}
