// NumPy's .npy files, in versions 1 to 3.
import { isDatatype } from "../../../src/tensor/datatype.ts";
import { Mistake } from "../draft.ts";
import { elementsIn, elementText, type NumberType } from "../elements.ts";
import { type Port, product } from "../port.ts";
import { isDue, type Steps } from "../steps.ts";
import type { Grid } from "./grid.ts";
import { parseLiteral, Quoted, utf8Of } from "./literal.ts";

const MAGIC = "\x93NUMPY";
const PREFIXES: Record<string, string> = { i: "INT", u: "UINT", f: "FP" };

export function isNpy(bytes: Uint8Array): boolean {
  return String.fromCharCode(...bytes.subarray(0, MAGIC.length)) === MAGIC;
}

export function* npyGrid(bytes: Uint8Array, wanted: Port["datatype"]): Steps<Grid> {
  const damaged = new Mistake("This .npy file is cut short or damaged. Save it again.");
  if (bytes.length < 12) throw damaged;
  const start = bytes[6] === 1 ? 10 : 12;
  const end = start + Number(elementsIn(bytes.subarray(8), start === 10 ? "UINT16" : "UINT32")(0));
  if (end > bytes.length) throw damaged;
  const header = yield* parseLiteral(new TextDecoder().decode(bytes.subarray(start, end)));
  const sizes = header instanceof Map && header.get("shape");
  if (!(header instanceof Map) || !Array.isArray(sizes)) throw damaged;
  const shape = sizes.map(Number);
  const descr = header.get("descr");
  const type = descr instanceof Quoted ? descr.text : "records";
  const data = bytes.subarray(end);
  const { itemBytes, textAt, holdsTexts } = readerFor(type, data, wanted);
  if (holdsTexts !== (wanted === "BYTES")) {
    throw new Mistake(`This file holds ${holdsTexts ? "texts" : "numbers"}, and the input takes ${wanted}.`);
  }
  const count = product(shape);
  if (count * itemBytes !== data.length) throw damaged;

  const isFortran = header.get("fortran_order") === "True";
  const strides = shape.map((_, axis) => product(shape.slice(0, axis)));
  const items: string[] = [];
  for (let index = 0; index < count; index++) {
    items.push(textAt(isFortran ? columnMajor(index, shape, strides) : index));
    if (isDue(index)) yield;
  }
  return { shape, items };
}

function columnMajor(index: number, shape: readonly number[], strides: readonly number[]): number {
  let place = 0;
  for (let axis = shape.length - 1, rest = index; axis >= 0; axis--) {
    const size = shape[axis] as number;
    place += (rest % size) * (strides[axis] as number);
    rest = Math.floor(rest / size);
  }
  return place;
}

interface ItemReader {
  readonly itemBytes: number;
  readonly holdsTexts: boolean;
  textAt(index: number): string;
}

function readerFor(type: string, data: Uint8Array, wanted: Port["datatype"]): ItemReader {
  const [, order, kind = "", digits] = /^([<>|=])([a-zA-Z])([1-9]\d*)$/.exec(type) ?? [];
  const size = Number(digits);
  if (kind === "S" || kind === "U") {
    const pointAt = elementsIn(data, "UINT32", order !== ">");
    const padded = (index: number): string =>
      kind === "S"
        ? utf8Of(data.subarray(index * size, (index + 1) * size), `Item ${index}`)
        : Array.from({ length: size }, (_, at) =>
            String.fromCodePoint(Number(pointAt(index * size + at))),
          ).join("");
    const textAt = (index: number): string => padded(index).replace(/\0+$/, "");
    return { itemBytes: kind === "S" ? size : 4 * size, holdsTexts: true, textAt };
  }
  const datatype = kind === "b" ? "BOOL" : `${PREFIXES[kind]}${8 * size}`;
  if (!isDatatype(datatype)) {
    throw new Mistake(
      `This file holds ${type === "|O" ? "Python objects" : type}. Convert it with .astype(float) or .astype(str).`,
    );
  }
  const valueAt = elementsIn(data, datatype as NumberType, order !== ">");
  // The short digits of an FP32 stand for another number in any other type.
  const writtenAs = kind === "f" && wanted !== "FP32" ? "FP64" : (datatype as NumberType);
  return { itemBytes: size, holdsTexts: false, textAt: (index) => elementText(valueAt(index), writtenAs) };
}
