import { quote, StatusError } from "../../../base/status.ts";
import type { InferRequest } from "../../../contract/inference.ts";
import { ELEMENT_BYTES } from "../../../tensor/datatype.ts";
import { flatten } from "../../../tensor/payload.ts";
import { elementCount, type Shape, showShape, type Tensor } from "../../../tensor/tensor.ts";
import type { BatchPlan } from "../plan.ts";
import { inputOf, rowsOf } from "./merge.ts";

const STRING_LENGTH_BYTES = 4;

/** Gives each request of a batch its part of the outputs that it wants, without copying. */
export class OutputSplitter {
  readonly #scattered: ReadonlyMap<string, string>;
  readonly #scalars: ReadonlyMap<string, Shape>;

  constructor(plan: BatchPlan) {
    this.#scattered = new Map(plan.scattered);
    this.#scalars = new Map(plan.scalarOutputs);
  }

  split(outputs: readonly Tensor[], requests: readonly InferRequest[]): Tensor[][] {
    const shares = requests.map((): Tensor[] => []);
    for (const output of outputs) {
      const { name, datatype } = output;
      const shapes = this.#shapes(output, requests);
      const data = flatten(output.data);
      let start = 0;
      for (let index = 0; index < requests.length; index++) {
        const shape = shapes[index] as Shape;
        const count = elementCount(shape);
        const end =
          datatype === "BYTES" ? afterStrings(data, start, count) : start + count * ELEMENT_BYTES[datatype];
        if (requests[index]?.outputs.includes(name)) {
          shares[index]?.push({
            name,
            datatype,
            shape,
            data: requests.length > 1 ? data.subarray(start, end) : data,
          });
        }
        start = end;
      }
    }
    return shares;
  }

  #shapes({ name, shape }: Tensor, requests: readonly InferRequest[]): Shape[] {
    const source = this.#scattered.get(name);
    if (source !== undefined) {
      const shapes = requests.map((request) => inputOf(request, source).shape);
      const count = shapes.reduce((sum, part) => sum + elementCount(part), 0);
      if (count === elementCount(shape)) return shapes;
      throw misfit(name, shape, `its 'batch_output' needs the ${count} elements of ${quote(source)}`);
    }
    // Whatever comes of a request that ran by itself is its own.
    if (requests.length === 1) return [shape.length === 0 ? (this.#scalars.get(name) ?? shape) : shape];
    let total = 0;
    const shapes = requests.map((request) => {
      const part = shape.slice();
      part[0] = rowsOf(request);
      total += part[0];
      return part;
    });
    if (total === shape[0]) return shapes;
    throw misfit(name, shape, `the batch size is ${total}`);
  }
}

function afterStrings(data: Buffer, start: number, count: number): number {
  let at = start;
  for (let index = 0; index < count; index++) at += STRING_LENGTH_BYTES + data.readUInt32LE(at);
  return at;
}

function misfit(name: string, shape: Shape, need: string): StatusError {
  const output = `failed to split the output tensor ${quote(name)}`;
  return new StatusError("INTERNAL", `${output}: it has the shape ${showShape(shape)}, but ${need}.`);
}
