import { quote } from "../../../base/status.ts";
import { type Shape, showShape, type Tensor } from "../../../tensor/tensor.ts";
import type { BatchPlan } from "../plan.ts";

/** One run: how many rows went in, and the shapes that came out. */
export interface Trial {
  readonly rows: number;
  readonly shapes: ReadonlyMap<string, Shape>;
}

export function trialOf(rows: number, outputs: readonly Tensor[]): Trial {
  return { rows, shapes: new Map(outputs.map(({ name, shape }) => [name, shape])) };
}

/**
 * Knows which outputs have a row for each row of the inputs. Only requests for those may share a run.
 *
 * The names in the file are no proof, and nor is one batch whose rows add up: an output of the shape
 * [length, batch] passes whenever the two happen to be equal. An output whose shape depends on the inputs' shapes
 * alone is proven by two runs of different sizes.
 */
export class RowCheck {
  readonly #proven: Set<string>;
  readonly #refuted: Set<string>;
  /** Ragged requests may widen each other's rows. */
  readonly #sameWidth: boolean;
  readonly #warn: (message: string) => void;

  constructor({ scattered, dataSized, ragged }: BatchPlan, warn: (message: string) => void) {
    this.#refuted = new Set(dataSized);
    // These are cut up by elements, not by rows.
    this.#proven = new Set(scattered.map(([name]) => name).filter((name) => !this.#refuted.has(name)));
    this.#sameWidth = ragged.length === 0;
    this.#warn = warn;
  }

  isProven(outputs: readonly string[]): boolean {
    return outputs.every((name) => this.#proven.has(name));
  }

  isRefuted(outputs: readonly string[]): boolean {
    return outputs.some((name) => this.#refuted.has(name));
  }

  /** Compares a batch with one of its requests. */
  judge(outputs: readonly string[], alone: Trial, batch: Trial): void {
    for (const name of outputs) {
      const [few, many] = [alone.shapes.get(name), batch.shapes.get(name)];
      if (this.#proven.has(name) || !few || !many) continue;
      const isAsWide = !this.#sameWidth || few.slice(1).join() === many.slice(1).join();
      if (few[0] === alone.rows && many[0] === batch.rows && isAsWide) {
        this.#proven.add(name);
        continue;
      }
      this.#refuted.add(name);
      this.#warn(
        `each request runs by itself, because output ${quote(name)} does not have one row for each row of the ` +
          `inputs: ${alone.rows} gave ${showShape(few)}, and ${batch.rows} gave ${showShape(many)}. ` +
          "Set 'max_batch_size' to 0.",
      );
    }
  }
}
