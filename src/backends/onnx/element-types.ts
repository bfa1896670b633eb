import type { Datatype } from "../../tensor/datatype.ts";

/** The numbers of `TensorProto.DataType`, which ONNX Runtime uses too. */
export const ELEMENT_TYPES: Readonly<Record<Datatype, number>> = {
  FP32: 1,
  UINT8: 2,
  INT8: 3,
  UINT16: 4,
  INT16: 5,
  INT32: 6,
  INT64: 7,
  BYTES: 8,
  BOOL: 9,
  FP16: 10,
  FP64: 11,
  UINT32: 12,
  UINT64: 13,
  BF16: 16,
};

const DATATYPES = new Map(Object.entries(ELEMENT_TYPES).map(([name, type]) => [type, name as Datatype]));

/** Undefined for those that no client can send, such as complex and 4-bit numbers. */
export function datatypeOfElement(elementType: number): Datatype | undefined {
  return DATATYPES.get(elementType);
}
