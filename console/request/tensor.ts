import type { ModelConfig } from "../api/documents.ts";
import { Fill, Literal, numberOf } from "../data/json.ts";

/** A longer list of one value is written as a repetition. */
const MOST_LISTED = 16;
const MOST_ELEMENTS = 10_000_000;

export interface Port {
  readonly name: string;
  readonly datatype: string;
  /** With -1 in front if the model batches. */
  readonly shape: readonly number[];
  readonly optional: boolean;
}

/** What has been typed for an input. An empty shape is worked out from the values. */
export interface Draft {
  readonly values: string;
  readonly shape: string;
}

export interface Tensor {
  readonly name: string;
  readonly datatype: string;
  readonly shape: readonly number[];
  readonly data: readonly unknown[] | Fill;
}

export function portsOf({ input, max_batch_size }: ModelConfig): Port[] {
  return input.map(({ name, data_type, dims, optional = false }) => ({
    name,
    datatype: data_type === "TYPE_STRING" ? "BYTES" : data_type.replace("TYPE_", ""),
    shape: max_batch_size > 0 ? [-1, ...dims] : dims,
    optional,
  }));
}

export function firstDraft({ datatype, optional }: Port): Draft {
  const sample = datatype === "BYTES" ? "Hello, world" : datatype === "BOOL" ? "true" : "1";
  return { values: optional ? "" : sample, shape: "" };
}

/** Undefined for an optional input that is left empty. Throws an Error that says what to mend. */
export function tensorOf(port: Port, draft: Draft): Tensor | undefined {
  const { name, datatype } = port;
  if (port.optional && draft.values === "") return undefined;
  const values =
    datatype === "BYTES"
      ? stringsIn(draft.values)
      : wordsIn(draft.values).map((word) => scalarOf(word, datatype));
  const shape =
    draft.shape.trim() === "" ? shapeFor(port.shape, values.length) : wordsIn(draft.shape).map(sizeOf);
  const count = product(shape);
  if (count === values.length) return { name, datatype, shape, data: values };
  if (values.length !== 1) {
    throw new Error(`The shape [${shape.join(", ")}] takes ${count} values, and there are ${values.length}.`);
  }
  if (count > MOST_ELEMENTS) throw new Error(`That is ${count} values, which is too many for this page.`);
  const data = count > MOST_LISTED ? new Fill(values[0], count) : Array(count).fill(values[0]);
  return { name, datatype, shape, data };
}

function product(sizes: readonly number[]): number {
  return sizes.reduce((total, size) => total * size, 1);
}

/** The last free axis takes up the values, and the other free ones have size 1. */
function shapeFor(declared: readonly number[], count: number): number[] {
  const shape = declared.map(Math.abs);
  const free = declared.lastIndexOf(-1);
  if (free >= 0) shape[free] = Math.ceil(count / product(shape)) || 0;
  return shape;
}

/** Lists as Python, NumPy, JSON and spreadsheets write them. */
function wordsIn(text: string): string[] {
  return text.split(/[\s,;[\]()]+/).filter(Boolean);
}

/** A JSON list of strings is that list, and any other text is one string. */
function stringsIn(text: string): unknown[] {
  try {
    const list = [JSON.parse(text)].flat(Number.POSITIVE_INFINITY);
    if (text.trimStart().startsWith("[") && list.every((item) => typeof item === "string")) return list;
  } catch {
    // It is not JSON.
  }
  return [text];
}

function sizeOf(word: string): number {
  if (/^\d+$/.test(word)) return Number(word);
  throw new Error(`'${word}' is not a size. Write a shape such as 1, 64.`);
}

function scalarOf(word: string, datatype: string): unknown {
  if (datatype === "BOOL") {
    if (/^(true|false|0|1)$/i.test(word)) return /^(true|1)$/i.test(word);
    throw new Error(`'${word}' is neither true nor false.`);
  }
  if (datatype.includes("INT")) {
    if (/^[+-]?\d+$/.test(word)) return numberOf(String(BigInt(word)));
    throw new Error(`'${word}' is not a whole number.`);
  }
  if (/^nan$/i.test(word)) return new Literal("NaN");
  const value = Number(word.replace(/inf(inity)?$/i, "Infinity"));
  if (Number.isNaN(value)) throw new Error(`'${word}' is not a number.`);
  return numberOf(String(value));
}
