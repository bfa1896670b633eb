import type { Datatype } from "./datatype.ts";

/** A view of aligned bytes for each type that holds numbers. FP16 and BF16 are left as their bits. */
export const NUMBER_VIEWS = {
  UINT8: (bytes) => new Uint8Array(bytes),
  UINT16: (bytes) => new Uint16Array(bytes),
  UINT32: (bytes) => new Uint32Array(bytes),
  UINT64: (bytes) => new BigUint64Array(bytes),
  INT8: (bytes) => new Int8Array(bytes),
  INT16: (bytes) => new Int16Array(bytes),
  INT32: (bytes) => new Int32Array(bytes),
  INT64: (bytes) => new BigInt64Array(bytes),
  FP16: (bytes) => new Uint16Array(bytes),
  BF16: (bytes) => new Uint16Array(bytes),
  FP32: (bytes) => new Float32Array(bytes),
  FP64: (bytes) => new Float64Array(bytes),
} satisfies Partial<Record<Datatype, (bytes: ArrayBufferLike) => ArrayLike<number | bigint>>>;

export type NumberType = keyof typeof NUMBER_VIEWS;

export function isNumberType(datatype: Datatype): datatype is NumberType {
  return datatype in NUMBER_VIEWS;
}
