import { amount } from "../../ui/format.ts";
import { Mistake, quote, ShapeMistake } from "../draft.ts";
import { type Port, product, showShape } from "../port.ts";
import type { Grid } from "./grid.ts";

type Shape = readonly number[];

/** The shape to send. It holds more than the grid only where one value is to fill it. */
export function shapeFor(port: Port, grid: Grid, typed = ""): Shape {
  const shape = typed.trim() === "" ? inferred(port.shape, grid) : given(port.shape, grid, typed);
  const [rows = 0] = shape;
  if (port.maxBatchSize > 0 && rows > port.maxBatchSize) {
    const Kind = typed.trim() === "" ? Mistake : ShapeMistake;
    throw new Kind(`That is ${amount(rows)} rows, and the model takes ${port.maxBatchSize} at most.`);
  }
  return shape;
}

/** As the server shapes a flat list: the last free axis takes up the values, and the other free ones have size 1. */
export function flatShape(declared: Shape, count: number): Shape {
  const shape = declared.map(Math.abs);
  const free = declared.lastIndexOf(-1);
  return free < 0 ? shape : shape.with(free, Math.ceil(count / product(shape)) || 0);
}

function given(declared: Shape, grid: Grid, typed: string): Shape {
  const words = typed.split(/[\s,x×[\]()]+/).filter(Boolean);
  const wrong = words.find((word) => !/^\d+$/.test(word));
  if (wrong) throw new ShapeMistake(`${quote(wrong)} is not a size. Write a shape such as 1, 64.`);
  const shape = words.map(Number);
  if (!fits(shape, declared)) {
    throw new ShapeMistake(`The shape ${showShape(shape)} does not fit ${showShape(declared)}.`);
  }
  if (product(shape) !== grid.items.length && !mayFill(grid)) throw new ShapeMistake(miscount(shape, grid));
  return shape;
}

function inferred(declared: Shape, grid: Grid): Shape {
  const { shape, items, isTable } = grid;
  const long = shape.filter((size) => size !== 1);
  const flat = flatShape(declared, items.length);
  const isFlat = shape.length <= 1 || (isTable && shape[0] === 1);
  const kept = isFlat ? undefined : (padded(shape, declared) ?? padded(long, declared));
  if (kept) return kept;
  const holds = product(flat) === items.length;
  if (long.length <= 1) {
    if (holds || mayFill(grid)) return flat;
    throw new Mistake(miscount(flat, grid));
  }
  throw new Mistake(
    `These values have the shape ${showShape(shape)}, and the input takes ${showShape(declared)}.`,
    holds
      ? [{ label: `Send them row by row as ${showShape(flat)}`, change: { shape: flat.join(", ") } }]
      : [],
  );
}

/** A list of one value is just that. */
function mayFill({ items, shape, isTable }: Grid): boolean {
  return items.length === 1 && (shape.length === 0 || isTable === true);
}

/** With axes of size 1 around it, in front if that fits. */
function padded(shape: Shape, declared: Shape): Shape | undefined {
  for (let before = declared.length - shape.length; before >= 0; before--) {
    const longer = declared.map((_, axis) => shape[axis - before] ?? 1);
    if (fits(longer, declared)) return longer;
  }
  return undefined;
}

function fits(shape: Shape, declared: Shape): boolean {
  return shape.length === declared.length && declared.every((size, axis) => size < 0 || size === shape[axis]);
}

function miscount(shape: Shape, { items: { length } }: Grid): string {
  const count = product(shape);
  return `The shape ${showShape(shape)} takes ${count} value${count === 1 ? "" : "s"}, and there ${length === 1 ? "is" : "are"} ${length}.`;
}
