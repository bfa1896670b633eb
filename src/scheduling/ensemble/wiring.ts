// When an ensemble fits the models of its steps. A load and `despina check` each put the faults in their own words.

import type { ModelConfig, ModelEnsembling_Step } from "../../generated/model_config_pb.ts";
import { type Shape, showShape } from "../../tensor/tensor.ts";

/** What one end of a connection takes a tensor to be. */
export interface Declared {
  readonly datatype: string;
  /** Without the batch dimension. */
  readonly dims: Shape;
  readonly batches: boolean;
}

export interface Mismatch {
  readonly what: "data type" | "shape";
  readonly written: string;
  readonly read: string;
}

/** A model that does not batch takes any, as one tensor. */
export function takesBatches({ maxBatchSize }: ModelConfig, size: number): boolean {
  return maxBatchSize <= 0 || maxBatchSize >= size;
}

export function unfedInputs({ input }: ModelConfig, { inputMap }: ModelEnsembling_Step): string[] {
  return input.flatMap(({ name, optional }) => (optional || Object.hasOwn(inputMap, name) ? [] : [name]));
}

/** A model that does not batch may name the batch dimension in its dims, or take single rows. */
export function* mismatches(writer: Declared, reader: Declared): Generator<Mismatch> {
  if (writer.datatype !== reader.datatype) {
    yield { what: "data type", written: writer.datatype, read: reader.datatype };
  }
  const [written, read] = [fullShape(writer), fullShape(reader)];
  if (!fits(writer.dims, reader.dims) && !fits(written, read)) {
    yield { what: "shape", written: showShape(written), read: showShape(read) };
  }
}

export function fits(shape: Shape, dims: Shape): boolean {
  return (
    shape.length === dims.length &&
    shape.every((size, axis) => size === -1 || dims[axis] === -1 || size === dims[axis])
  );
}

function fullShape({ batches, dims }: Declared): Shape {
  return batches ? [-1, ...dims] : dims;
}
