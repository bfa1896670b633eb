// Numbers in binary, as .npy files and the server's answers hold them.
import { type Datatype, ELEMENT_BYTES } from "../../src/tensor/datatype.ts";
import { bfloatToFloat, halfToFloat } from "../../src/tensor/float16.ts";

export type NumberType = Exclude<Datatype, "BYTES">;

type Getter = (view: DataView, at: number, littleEndian: boolean) => number | bigint;

const GETTERS: Record<NumberType, Getter> = {
  BOOL: (view, at) => view.getUint8(at),
  UINT8: (view, at) => view.getUint8(at),
  UINT16: (view, at, little) => view.getUint16(at, little),
  UINT32: (view, at, little) => view.getUint32(at, little),
  UINT64: (view, at, little) => view.getBigUint64(at, little),
  INT8: (view, at) => view.getInt8(at),
  INT16: (view, at, little) => view.getInt16(at, little),
  INT32: (view, at, little) => view.getInt32(at, little),
  INT64: (view, at, little) => view.getBigInt64(at, little),
  FP16: (view, at, little) => halfToFloat(view.getUint16(at, little)),
  BF16: (view, at, little) => bfloatToFloat(view.getUint16(at, little)),
  FP32: (view, at, little) => view.getFloat32(at, little),
  FP64: (view, at, little) => view.getFloat64(at, little),
};

export function elementsIn(
  bytes: Uint8Array,
  datatype: NumberType,
  littleEndian = true,
): (index: number) => number | bigint {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  const [get, size] = [GETTERS[datatype], ELEMENT_BYTES[datatype]];
  return (index) => get(view, index * size, littleEndian);
}

/** As JSON. A narrow float gets just the digits that identify it as an FP32. */
export function elementText(value: number | bigint, datatype: NumberType): string {
  if (datatype === "BOOL") return String(value !== 0);
  if (typeof value === "bigint" || datatype.includes("INT") || !Number.isFinite(value)) return String(value);
  if (Object.is(value, -0)) return "-0.0";
  const text = String(datatype === "FP64" ? value : shortest(value));
  return /[.e]/.test(text) ? text : `${text}.0`;
}

function shortest(value: number): number {
  for (let digits = 6; ; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === value) return rounded;
  }
}
