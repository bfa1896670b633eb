import { flatten } from "../../payload.ts";
import { readTensorData } from "../read-tensor.ts";
import { JsonReader } from "../reader.ts";
import { writeElements } from "../write-tensor.ts";
import { JsonWriter } from "../writer.ts";

export const SEEDED = { seed: 20_251, numRuns: 300 };

/** The result, and how often the work yielded. */
export function finish(steps) {
  for (let yields = 0; ; yields++) {
    const { done, value } = steps.next();
    if (done) return { value, yields };
  }
}

/** Memory starts out dirty, so that a byte that is never written shows. */
const DIRTY = { allocate: (_, bytes) => Buffer.alloc(bytes, 0xa5) };

export function* reading(datatype, count, text, allocator = DIRTY) {
  const reader = new JsonReader(Buffer.from(text));
  const data = yield* readTensorData(reader, { name: "X", datatype, shape: [count] }, allocator);
  reader.finish();
  return data;
}

export function* writing(datatype, data) {
  const writer = new JsonWriter();
  writer.text("[");
  yield* writeElements(writer, { name: "X", datatype, shape: [], data });
  writer.text("]");
  return flatten(writer.take());
}

export const decode = (...given) => finish(reading(...given)).value;
export const encode = (...given) => finish(writing(...given)).value;
export const bytesOf = (array) => Buffer.from(array.buffer, array.byteOffset, array.byteLength);
