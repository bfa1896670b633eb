/** The elements of a tensor, between JavaScript's values and the bytes on the wire. */
import { isUtf8 } from "node:buffer";
import { inspect } from "node:util";
import { bfloatToFloat, floatToBfloat, floatToHalf, halfToFloat } from "../tensor/float16.ts";
import { copyOf, type Payload } from "../tensor/payload.ts";
import { packStrings, unpackStrings } from "../tensor/strings.ts";
import type { Datatype, TensorData } from "./tensor.ts";

type Numeric = Exclude<Datatype, "STRING" | "BYTES">;

/** Where datatypes share an array, the first is the one that the array stands for. */
const ARRAYS = {
  FP32: Float32Array,
  FP64: Float64Array,
  INT8: Int8Array,
  INT16: Int16Array,
  INT32: Int32Array,
  INT64: BigInt64Array,
  UINT8: Uint8Array,
  UINT16: Uint16Array,
  UINT32: Uint32Array,
  UINT64: BigUint64Array,
  BOOL: Uint8Array,
  FP16: Uint16Array,
  BF16: Uint16Array,
} as const satisfies Record<Numeric, unknown>;

export const DATATYPE_NAMES = [...Object.keys(ARRAYS), "STRING", "BYTES"] as readonly Datatype[];

/** By name, because `instanceof` fails on arrays of another realm, such as a test runner's. */
function arrayName(values: unknown): string | undefined {
  return ArrayBuffer.isView(values) ? (values as Uint8Array)[Symbol.toStringTag] : undefined;
}

export function show(value: unknown): string {
  return inspect(value, { depth: 1, maxArrayLength: 8, maxStringLength: 60, breakLength: Infinity });
}

/** The datatype that values show by themselves, if they do. */
export function evidentDatatype(values: unknown): Datatype | undefined {
  const name = arrayName(values);
  if (name) return DATATYPE_NAMES.find((each) => ARRAYS[each as Numeric]?.name === name);
  const first: unknown = Array.isArray(values) ? values[0] : values;
  if (typeof first === "boolean") return "BOOL";
  if (typeof first === "string" || (Array.isArray(values) && values.length === 0)) return "STRING";
  return arrayName(first) === "Uint8Array" ? "BYTES" : undefined;
}

/** One value counts as a list of one. For BYTES, so does one `Uint8Array`. */
export function elementsOf(values: unknown, datatype: Datatype): ArrayLike<unknown> {
  const isList = Array.isArray(values) || (datatype !== "BYTES" && arrayName(values) !== undefined);
  return isList ? (values as ArrayLike<unknown>) : [values];
}

/** A view of an array that needs no conversion. Throws a TypeError for an element that does not fit. */
export function encodeElements(elements: ArrayLike<unknown>, datatype: Datatype): Buffer {
  if (datatype === "STRING" || datatype === "BYTES") {
    return packStrings(Array.from(elements, (element, at) => stringAt(element, at, datatype)));
  }
  const ready = arrayName(elements) === ARRAYS[datatype].name && datatype !== "FP16" && datatype !== "BF16";
  const array = ready ? (elements as unknown as ArrayBufferView) : converted(elements, datatype);
  return Buffer.from(array.buffer, array.byteOffset, array.byteLength);
}

function stringAt(element: unknown, at: number, datatype: Datatype): string | Uint8Array {
  if (typeof element === "string" || arrayName(element) === "Uint8Array")
    return element as string | Uint8Array;
  throw misfit(element, at, datatype);
}

function converted(elements: ArrayLike<unknown>, datatype: Numeric): ArrayBufferView {
  const array = new ARRAYS[datatype](elements.length);
  const wide = datatype === "INT64" || datatype === "UINT64";
  const rounds = datatype.includes("F");
  const narrow = datatype === "FP16" ? floatToHalf : datatype === "BF16" ? floatToBfloat : undefined;
  for (let at = 0; at < array.length; at++) {
    const element = elements[at];
    let value = element;
    if (datatype === "BOOL") value = typeof element === "boolean" ? Number(element) : undefined;
    else if (wide && Number.isSafeInteger(element)) value = BigInt(element as number);
    if (typeof value !== (wide ? "bigint" : "number")) throw misfit(element, at, datatype);
    array[at] = narrow ? narrow(value as number) : (value as number);
    // A typed array would wrap or cut an integer without a word.
    if (!rounds && array[at] !== value) throw misfit(element, at, datatype);
  }
  return array;
}

function misfit(element: unknown, at: number, datatype: Datatype): TypeError {
  const hint = Array.isArray(element) ? ". Give the elements as one flat list, with a shape" : "";
  return new TypeError(`holds ${show(element)} at index ${at}, which is no ${datatype}${hint}`);
}

/** Always a copy, so that it outlives the bytes. Undefined if a STRING is not UTF-8. */
export function decodeElements(data: Payload, datatype: Datatype): TensorData[Datatype] | undefined {
  if (datatype === "BYTES") return unpackStrings(copyOf(data));
  if (datatype === "STRING") {
    const strings = unpackStrings(data);
    return strings.every((bytes) => isUtf8(bytes)) ? strings.map((bytes) => bytes.toString()) : undefined;
  }
  const array = new ARRAYS[datatype](copyOf(data).buffer as ArrayBuffer);
  if (datatype !== "FP16" && datatype !== "BF16") return array;
  const widen = datatype === "FP16" ? halfToFloat : bfloatToFloat;
  const floats = new Float32Array(array.length);
  for (let at = 0; at < floats.length; at++) floats[at] = widen(array[at] as number);
  return floats;
}
