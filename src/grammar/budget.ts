import { invalid } from "../base/status.ts";

/** Bounds the time that compiling takes, and with it the grammar's size. A step is about a symbol or a state. */
export class Budget {
  left: number;

  constructor(steps: number) {
    this.left = steps;
  }

  spend(steps: number): void {
    this.left -= steps;
    if (this.left < 0) {
      throw invalid(
        "the answer's format is too large to enforce. Use fewer properties, alternatives, patterns or bounds.",
      );
    }
  }
}

/** Why something cannot be enforced. The caller that knows the keyword and its place makes it a status. */
export class Unenforceable extends Error {}

/** The sampler keeps a stack for each open alternative, and tries the whole vocabulary on each stack. */
export const MAX_WIDTH = 512;

export function checkWidth(alternatives: number): void {
  if (alternatives > MAX_WIDTH)
    throw new Unenforceable(`it has over ${MAX_WIDTH} alternatives at one character`);
}
