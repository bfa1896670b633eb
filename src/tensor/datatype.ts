/** Bytes an element. BYTES has no fixed size: each string follows its 32-bit little-endian length. */
export const ELEMENT_BYTES = {
  BOOL: 1,
  UINT8: 1,
  UINT16: 2,
  UINT32: 4,
  UINT64: 8,
  INT8: 1,
  INT16: 2,
  INT32: 4,
  INT64: 8,
  FP16: 2,
  FP32: 4,
  FP64: 8,
  BYTES: 0,
  BF16: 2,
} as const;

export type Datatype = keyof typeof ELEMENT_BYTES;

/** In the order of the `DataType` numbers of config.pbtxt, which start at 1. */
export const DATATYPES = Object.keys(ELEMENT_BYTES) as readonly Datatype[];

export function isDatatype(name: string): name is Datatype {
  return Object.hasOwn(ELEMENT_BYTES, name);
}
