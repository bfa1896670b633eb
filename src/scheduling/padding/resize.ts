import { ELEMENT_BYTES } from "../../tensor/datatype.ts";
import { EMPTY, flatten } from "../../tensor/payload.ts";
import { packStrings, unpackStrings } from "../../tensor/strings.ts";
import { elementCount, type Shape, sameShape, type Tensor } from "../../tensor/tensor.ts";

/** Copies `count` elements. The places count elements too. */
type CopyRun = (from: number, to: number, count: number) => void;

/**
 * The tensor in another shape of its rank, with every axis cut or padded at its end. `fill` is the bytes of
 * one element, and is needed only to pad. The result may share the tensor's memory.
 */
export function resize(tensor: Tensor, shape: Shape, fill: Buffer = EMPTY): Tensor {
  if (sameShape(tensor.shape, shape)) return tensor;
  const { name, datatype } = tensor;
  const count = elementCount(shape);
  if (datatype === "BYTES") {
    const given = unpackStrings(tensor.data);
    const strings = new Array<Buffer>(count).fill(unpackStrings(fill)[0] ?? EMPTY);
    forEachRun(tensor.shape, shape, (from, to, run) => {
      for (let at = 0; at < run; at++) strings[to + at] = given[from + at] as Buffer;
    });
    return { name, datatype, shape, data: packStrings(strings) };
  }
  const size = ELEMENT_BYTES[datatype];
  const given = flatten(tensor.data);
  if (isPrefix(shape, tensor.shape)) return { name, datatype, shape, data: given.subarray(0, count * size) };
  const data = Buffer.allocUnsafe(count * size);
  if (fill.length > 0) data.fill(fill);
  forEachRun(tensor.shape, shape, (from, to, run) =>
    given.copy(data, to * size, from * size, (from + run) * size),
  );
  return { name, datatype, shape, data };
}

/** Whether the part's elements are the first of the whole, as when one row is cut short. */
function isPrefix(part: Shape, whole: Shape): boolean {
  const axis = lastDifference(part, whole);
  return (
    (part[axis] as number) < (whole[axis] as number) &&
    whole.slice(0, axis).every((size, at) => size === 1 && part[at] === 1)
  );
}

/** Visits each stretch of the elements that both shapes have which is unbroken in both. */
function forEachRun(source: Shape, target: Shape, copy: CopyRun): void {
  const common = source.map((size, axis) => Math.min(size, target[axis] as number));
  if (elementCount(common) === 0) return;
  const last = lastDifference(source, target);
  const block = elementCount(source.slice(last + 1));
  const visit = (axis: number, outerFrom: number, outerTo: number): void => {
    const from = outerFrom * (source[axis] as number);
    const to = outerTo * (target[axis] as number);
    const length = common[axis] as number;
    if (axis === last) copy(from * block, to * block, length * block);
    else for (let at = 0; at < length; at++) visit(axis + 1, from + at, to + at);
  };
  visit(0, 0, 0);
}

function lastDifference(a: Shape, b: Shape): number {
  return a.findLastIndex((size, axis) => size !== b[axis]);
}
