/** Users' tensors and parameters as the server's, and back. */
import { invalid, messageOf, quote } from "../base/status.ts";
import {
  NO_PARAMETERS,
  type ParameterValue,
  type Parameters as WireParameters,
} from "../contract/inference.ts";
import type { Datatype as WireDatatype } from "../tensor/datatype.ts";
import { elementCount, type Shape, showShape, type Tensor as WireTensor } from "../tensor/tensor.ts";
import {
  DATATYPE_NAMES,
  decodeElements,
  elementsOf,
  encodeElements,
  evidentDatatype,
  show,
} from "./elements.ts";
import type { Parameters } from "./inference.ts";
import type { Datatype, Tensor } from "./tensor.ts";

type Role = "input" | "output";

/** What a tensor is known to be before it is looked at. */
export interface Declared {
  readonly datatype: Datatype;
  /** -1 is any size. */
  readonly shape: Shape;
}

interface Described {
  readonly data: unknown;
  readonly datatype?: Datatype;
  readonly shape?: Shape;
}

const ONE_DIMENSION: Shape = [-1];

export function wireDatatype(datatype: Datatype): WireDatatype {
  return datatype === "STRING" ? "BYTES" : datatype;
}

/** The result may be a view of the given array. Throws a StatusError. */
export function encodeTensor(role: Role, name: string, given: unknown, declared?: Declared): WireTensor {
  try {
    const isDescribed = typeof given === "object" && given !== null && "data" in given;
    const described: Described = isDescribed ? given : { data: given };
    const datatype = declared?.datatype ?? datatypeOf(described);
    const elements = elementsOf(described.data, datatype);
    const data = encodeElements(elements, datatype);
    const shape = described.shape
      ? checkedShape(described.shape, elements.length)
      : shapeFor(declared?.shape ?? ONE_DIMENSION, elements.length);
    return { name, datatype: wireDatatype(datatype), shape, data };
  } catch (fault) {
    throw invalid(`${role} ${quote(name)} ${messageOf(fault)}.`);
  }
}

function datatypeOf({ data, datatype = evidentDatatype(data) }: Described): Datatype {
  if (datatype === undefined) {
    throw new TypeError(
      `does not show its datatype: ${show(data)}. Pass a typed array, or { datatype, data }`,
    );
  }
  if (DATATYPE_NAMES.includes(datatype)) return datatype;
  throw new TypeError(`has the datatype ${show(datatype)}. Use one of ${DATATYPE_NAMES.join(", ")}`);
}

/** A copy, because a writer remembers shapes and the owner may change this one. */
function checkedShape(shape: Shape, count: number): Shape {
  if (!Array.isArray(shape) || !shape.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    throw new TypeError(`has the shape ${show(shape)}, which is no list of sizes`);
  }
  if (elementCount(shape) === count) return [...shape];
  throw new TypeError(
    `has ${count} elements, but its shape ${showShape(shape)} needs ${elementCount(shape)}`,
  );
}

function shapeFor(pattern: Shape, count: number): Shape {
  const open = pattern.indexOf(-1);
  if (open !== pattern.lastIndexOf(-1)) {
    throw new TypeError(`needs a shape, because ${showShape(pattern)} has several -1. Give { shape, data }`);
  }
  const shape = open < 0 ? pattern : pattern.with(open, Math.floor(count / (-elementCount(pattern) || 1)));
  if (elementCount(shape) === count) return shape;
  throw new TypeError(`has ${count} elements, which do not fill the shape ${showShape(pattern)}`);
}

/** Without a declaration, BYTES are a STRING if they are all UTF-8. Throws a StatusError. */
export function decodeTensor(role: Role, tensor: WireTensor, declared: Datatype | undefined): Tensor {
  if (declared && wireDatatype(declared) !== tensor.datatype) {
    throw invalid(
      `${role} ${quote(tensor.name)} is ${tensor.datatype}, but was declared as ${show(declared)}.`,
    );
  }
  const datatype = declared ?? (tensor.datatype === "BYTES" ? "STRING" : tensor.datatype);
  const data = decodeElements(tensor.data, datatype);
  if (data) return { datatype, shape: [...tensor.shape], data } as Tensor;
  if (!declared) return decodeTensor(role, tensor, "BYTES");
  throw invalid(`${role} ${quote(tensor.name)} is not UTF-8 text. For binary data, declare it as BYTES.`);
}

export function encodeParameters(parameters: Readonly<Parameters> | undefined): WireParameters {
  if (!parameters) return NO_PARAMETERS;
  return new Map(Object.entries(parameters).map(([name, value]) => [name, encodeValue(name, value)]));
}

export function encodeValue(name: string, value: unknown): ParameterValue {
  if (typeof value === "number") return Number.isSafeInteger(value) ? BigInt(value) : value;
  if (typeof value === "string" || typeof value === "boolean") return value;
  if (typeof value === "bigint" && value >= -(2n ** 63n) && value < 2n ** 64n) return value;
  throw invalid(
    `parameter ${quote(name)} is ${show(value)}. Use a string, a boolean or a number of 64 bits.`,
  );
}

export function decodeParameters(parameters: WireParameters): Parameters {
  if (parameters.size === 0) return {};
  return Object.fromEntries(Array.from(parameters, ([name, value]) => [name, decodeValue(value)]));
}

export function decodeValue<Value extends ParameterValue>(value: Value): Value | number {
  return typeof value === "bigint" && Number.isSafeInteger(Number(value)) ? Number(value) : value;
}
