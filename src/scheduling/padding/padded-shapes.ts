import type { Padding } from "../../config/padding.ts";
import type { InferRequest } from "../../contract/inference.ts";
import { elementCount, type Shape } from "../../tensor/tensor.ts";

/** The shapes to which some requests would be padded, and what that would cost. */
export class PaddedShapes {
  static readonly EMPTY = new PaddedShapes(new Map(), 0);

  /** By padded input: the rows of all the requests, and the greatest length on every other axis. */
  readonly shapes: ReadonlyMap<string, Shape>;
  /** What the requests brought. */
  readonly elements: number;

  private constructor(shapes: ReadonlyMap<string, Shape>, elements: number) {
    this.shapes = shapes;
    this.elements = elements;
  }

  /** The elements that padding adds. */
  get padding(): number {
    let total = 0;
    for (const shape of this.shapes.values()) total += elementCount(shape);
    return total - this.elements;
  }

  with({ inputs }: InferRequest, { fills }: Padding): PaddedShapes {
    const shapes = new Map(this.shapes);
    let { elements } = this;
    for (const { name, shape } of inputs) {
      if (!fills.has(name)) continue;
      const grown = shapes.get(name)?.map((size, axis) => {
        const own = shape[axis] as number;
        return axis === 0 ? size + own : Math.max(size, own);
      });
      shapes.set(name, grown ?? shape);
      elements += elementCount(shape);
    }
    return new PaddedShapes(shapes, elements);
  }

  isWithin({ maxPercent }: Padding): boolean {
    return this.padding * (100 - maxPercent) <= this.elements * maxPercent;
  }
}
