// From what was typed, pasted or dropped to the tensor that will be sent.
import { Fill } from "../../data/json.ts";
import { amount, counted, size } from "../../ui/format.ts";
import { type Draft, Mistake, type Reading } from "../draft.ts";
import type { NumberType } from "../elements.ts";
import { type Port, product, showShape } from "../port.ts";
import { NumberList } from "../request.ts";
import { inSlices, isDue, joined, type Steps } from "../steps.ts";
import type { Grid } from "./grid.ts";
import { gridOf, looksLikeLiteral, parseLiteral } from "./literal.ts";
import { isNpy, npyGrid } from "./npy.ts";
import { scalarOf } from "./scalar.ts";
import { flatShape, shapeFor } from "./shape.ts";
import { fileOf, type Source, sourceOf, textOf, unfenced } from "./source.ts";
import { type Commas, tableOf } from "./table.ts";
import { textsOf } from "./texts.ts";

/** A longer list of one value is written as a repetition. */
const MOST_LISTED = 16;
const MOST_ELEMENTS = 10_000_000;
/** For an input of texts, any other file is one element. */
const FILE_OF_TEXTS = /\.(npy|[ct]sv|jsonl?)$/i;
const MEANINGS: Record<Commas, string> = {
  separate: "Separate values",
  decimal: "Decimal marks",
  thousands: "Thousands",
};

export interface Tensor {
  readonly name: string;
  readonly datatype: string;
  readonly shape: readonly number[];
  readonly data: readonly string[] | NumberList | Fill | File;
}

/** Undefined for an optional input that is left empty. Rejects with a Mistake. */
export async function readTensor(
  port: Port,
  draft: Draft,
  signal?: AbortSignal,
): Promise<Reading<Tensor | undefined>> {
  const { name, datatype } = port;
  if (port.optional && draft.text === "" && !draft.file)
    return { value: undefined, notes: ["It is left out while it is empty."] };
  const file = fileOf(draft);
  if (file && datatype === "BYTES" && !FILE_OF_TEXTS.test(file.name)) {
    const shape = shapeFor(port, { shape: [1], items: [""] }, draft.shape);
    const notes = [`Sends the file's ${size(file.size)} as one value, in the shape ${showShape(shape)}.`];
    return { value: { name, datatype, shape, data: file }, notes };
  }
  return inSlices(tensorOf(port, await sourceOf(draft)), signal);
}

export function* tensorOf(port: Port, source: Source): Steps<Reading<Tensor>> {
  const { name, datatype } = port;
  const takesColumns = port.shape.length > 1 && port.shape.at(-1) !== 1;
  const { value: grid, choices = [] } =
    datatype === "BYTES"
      ? yield* textsOf(source, { name, split: "none", takesColumns })
      : { value: yield* numbersOf(source, port, datatype) };
  let shape: readonly number[];
  try {
    shape = shapeFor(port, grid, source.shape);
  } catch (thrown) {
    throw Object.assign(thrown as Mistake, { choices: [...(thrown as Mistake).choices, ...choices] });
  }
  const count = product(shape);
  if (count > MOST_ELEMENTS)
    throw new Mistake(`That is ${amount(count)} values, which is too many for this page.`);
  const fills = count !== grid.items.length;
  const sent = fills
    ? `one value ${amount(count)} times`
    : counted(count, datatype === "BYTES" ? "text" : "value");
  const takesOne = flatShape(port.shape, 2).every((length) => length === 1) || port.maxBatchSize === 1;
  return {
    value: { name, datatype, shape, data: yield* dataOf(grid, count, datatype) },
    notes: [`Sends ${sent} in the shape ${showShape(shape)}.`, ...(grid.notes ?? [])],
    choices: choices.filter(({ change }) => !takesOne || !change.split || change.split === "none"),
  };
}

function* dataOf({ items }: Grid, count: number, datatype: Port["datatype"]): Steps<Tensor["data"]> {
  const at = (index: number): string => items[index % items.length] as string;
  const isFill = items.length === 1 && count > MOST_LISTED;
  if (datatype === "BYTES")
    return isFill ? new Fill(at(0), count) : Array.from({ length: count }, (_, n) => at(n));
  if (!isFill) return new NumberList(`[${yield* joined(count, at, ", ")}]`);
  return new Fill(new NumberList(at(0)), count);
}

/** Its items are JSON. */
function* numbersOf(source: Source, port: Port, datatype: NumberType): Steps<Grid> {
  if (source.bytes && isNpy(source.bytes))
    return yield* asJson(yield* npyGrid(source.bytes, datatype), datatype);
  const text = unfenced(textOf(source));
  if (looksLikeLiteral(text))
    return yield* asJson(yield* gridOf(yield* parseLiteral(text), port.name, "any"), datatype);
  if (source.commas || !text.includes(","))
    return yield* tableOf(text, datatype, source.commas ?? "separate");

  // A comma has three meanings. One is taken only if no other gives values that the input could take.
  const fitting: [Commas, Grid][] = [];
  const read: Grid[] = [];
  const mistakes: Mistake[] = [];
  for (const commas of Object.keys(MEANINGS) as Commas[]) {
    try {
      const grid = yield* tableOf(text, datatype, commas);
      // Every row has a value for each name above it, which leaves no doubt.
      if (commas === "separate" && grid.hasHeader) return grid;
      if (read.some(({ items }) => isSame(items, grid.items))) continue;
      read.push(grid);
      if (product(shapeFor(port, grid, source.shape)) === grid.items.length) fitting.push([commas, grid]);
    } catch (thrown) {
      mistakes.push(thrown as Mistake);
    }
  }
  if (fitting.length > 1) {
    const choices = fitting.map(([commas, { items }]) => ({
      label: `${MEANINGS[commas]}: ${items.slice(0, 3).join(" | ")}${items.length > 3 ? " …" : ""}`,
      change: { commas },
    }));
    throw new Mistake("The commas here can be read in more than one way. What are they?", choices);
  }
  const grid = fitting[0]?.[1] ?? read[0];
  if (grid) return grid;
  // Beside tabs or semicolons a comma is most likely a decimal mark, so that reading finds the real mistake.
  throw mistakes[/[\t;]/.test(text) && !text.includes(".") ? 1 : 0];
}

function isSame(a: readonly string[], b: readonly string[]): boolean {
  return a.length === b.length && a.every((item, at) => item === b[at]);
}

function* asJson(grid: Grid, datatype: NumberType): Steps<Grid> {
  const items: string[] = [];
  for (const item of grid.items) {
    items.push(scalarOf(item, datatype));
    if (isDue(items.length)) yield;
  }
  return { ...grid, items };
}
