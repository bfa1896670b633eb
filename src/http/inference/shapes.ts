import { elementCount, type Shape } from "../../tensor/tensor.ts";

const VARIABLE = -1;

export function variableAxes(pattern: Shape): number {
  return pattern.filter((size) => size === VARIABLE).length;
}

/** The shape that holds `count` elements, if any: the last variable axis takes up what the fixed ones leave. */
export function fitShape(pattern: Shape, count: number): Shape | undefined {
  const shape = pattern.map((size) => (size === VARIABLE ? 1 : size));
  const rest = count / elementCount(shape);
  const axis = pattern.lastIndexOf(VARIABLE);
  if (axis < 0) return rest === 1 ? shape : undefined;
  return Number.isInteger(rest) ? shape.with(axis, rest) : undefined;
}
