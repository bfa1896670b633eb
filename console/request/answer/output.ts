// Outputs stay the bytes that they came in. Only the values that are shown or saved become text.
import type { Datatype } from "../../../src/tensor/datatype.ts";
import { ONE_LINE, write } from "../../data/json.ts";
import { elementsIn, elementText, type NumberType } from "../elements.ts";
import { product } from "../port.ts";
import { joined, type Steps } from "../steps.ts";

interface Described {
  readonly name: string;
  readonly shape: readonly number[];
  readonly count: number;
}

export interface Numbers extends Described {
  readonly datatype: NumberType;
  numberAt(index: number): number;
  textAt(index: number): string;
}

export interface Strings extends Described {
  readonly datatype: "BYTES";
  bytesAt(index: number): Uint8Array<ArrayBuffer>;
}

export type Output = Numbers | Strings;

export function outputOf(
  name: string,
  datatype: Datatype,
  shape: readonly number[],
  bytes: Uint8Array<ArrayBuffer>,
): Output {
  if (datatype !== "BYTES") return numbersOf(name, datatype, shape, bytes);
  const count = product(shape);
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  const starts = new Uint32Array(count + 1);
  for (let index = 0, at = 0; index < count; index++) {
    at += 4 + view.getUint32(at, true);
    starts[index + 1] = at;
  }
  const bytesAt = (index: number) => bytes.subarray((starts[index] as number) + 4, starts[index + 1]);
  return { name, datatype, shape, count, bytesAt };
}

export function numbersOf(
  name: string,
  datatype: NumberType,
  shape: readonly number[],
  bytes: Uint8Array,
): Numbers {
  const valueAt = elementsIn(bytes, datatype);
  return {
    name,
    datatype,
    shape,
    count: product(shape),
    numberAt: (index) => Number(valueAt(index)),
    textAt: (index) => elementText(valueAt(index), datatype),
  };
}

const UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Undefined if the bytes are no text. */
export function textIn(bytes: Uint8Array): string | undefined {
  try {
    return UTF8.decode(bytes);
  } catch {
    return undefined;
  }
}

/** As the protocol's JSON has it. Bytes that are no text, which that cannot hold, are `{"base64": ...}`. */
export function* outputJson(output: Output): Steps<string> {
  const { name, datatype, shape, count } = output;
  const textAt =
    output.datatype === "BYTES" ? (index: number) => bytesJson(output.bytesAt(index)) : output.textAt;
  return `${write({ name, datatype, shape }, ONE_LINE).slice(0, -1)}, "data": [${yield* joined(count, textAt, ", ")}]}`;
}

function bytesJson(bytes: Uint8Array): string {
  const text = textIn(bytes);
  if (text !== undefined) return JSON.stringify(text);
  let binary = "";
  for (let at = 0; at < bytes.length; at += 8192)
    binary += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return `{"base64": "${btoa(binary)}"}`;
}
