import type { Datatype } from "./datatype.ts";
import type { Payload } from "./payload.ts";

export type Shape = readonly number[];

/** Elements are in row-major order and little-endian. Nothing in the server writes to `data`. */
export interface Tensor {
  readonly name: string;
  readonly datatype: Datatype;
  readonly shape: Shape;
  readonly data: Payload;
}

/** NumPy 1 takes no more. */
export const MAX_RANK = 32;

/** A float, so a huge shape gives a huge count where 64-bit arithmetic would wrap around. */
export function elementCount(shape: Shape): number {
  let count = 1;
  for (const size of shape) count *= size;
  return count;
}

export function sameShape(a: Shape, b: Shape): boolean {
  if (a.length !== b.length) return false;
  for (let axis = 0; axis < a.length; axis++) if (a[axis] !== b[axis]) return false;
  return true;
}

export function showShape(shape: Shape): string {
  return `[${shape.join(",")}]`;
}
