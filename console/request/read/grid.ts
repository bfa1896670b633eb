/** Values as they were written, in row-major order, and the shape that their brackets or rows give them. */
export interface Grid {
  readonly shape: readonly number[];
  readonly items: readonly string[];
  readonly notes?: readonly string[];
  /** The shape is that of a table's rows, so an axis of size 1 says little. */
  readonly isTable?: boolean;
  readonly hasHeader?: boolean;
}
