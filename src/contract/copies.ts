/** For whoever keeps a request or its outputs after the call has ended, within a bound. */
import { copyOf } from "../tensor/payload.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { InferRequest } from "./inference.ts";

/** Stands for the objects around the data, so that many tiny tensors count too. */
const OVERHEAD_BYTES = 256;

export function copiesOf(tensors: readonly Tensor[]): Tensor[] {
  return tensors.map(({ name, datatype, shape, data }) => ({ name, datatype, shape, data: copyOf(data) }));
}

export function bytesOf(tensors: readonly Tensor[]): number {
  return tensors.reduce((sum, { data }) => sum + OVERHEAD_BYTES + data.length, 0);
}

export function bytesOfRequest({ id, inputs, parameters }: InferRequest): number {
  let bytes = id.length + bytesOf(inputs);
  for (const [name, value] of parameters) bytes += name.length + String(value).length;
  return bytes;
}
