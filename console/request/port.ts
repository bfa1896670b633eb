import type { Datatype } from "../../src/tensor/datatype.ts";
import type { ModelConfig } from "../api/documents.ts";

/** An input, as the model declares it. */
export interface Port {
  readonly name: string;
  readonly datatype: Datatype;
  /** With -1 in front if the model batches. */
  readonly shape: readonly number[];
  readonly maxBatchSize: number;
  readonly optional: boolean;
}

export function portsOf({ input, max_batch_size }: ModelConfig): Port[] {
  return input.map(({ name, data_type, dims, optional = false }) => ({
    name,
    datatype: (data_type === "TYPE_STRING" ? "BYTES" : data_type.replace("TYPE_", "")) as Datatype,
    shape: max_batch_size > 0 ? [-1, ...dims] : dims,
    maxBatchSize: max_batch_size,
    optional,
  }));
}

export function product(sizes: readonly number[]): number {
  return sizes.reduce((total, size) => total * size, 1);
}

export function showShape(shape: readonly number[]): string {
  return `[${shape.join(", ")}]`;
}
