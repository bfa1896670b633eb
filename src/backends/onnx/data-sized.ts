import type { Body, Node } from "./body.ts";

/** The operators that take the shape of their result from the values of some inputs, and those inputs. */
const SIZING_INPUTS: ReadonlyMap<string, readonly number[]> = new Map(
  Object.entries({
    AffineGrid: [1],
    BlackmanWindow: [0],
    CenterCropPad: [1],
    Col2Im: [1, 2],
    Compress: [1],
    ConstantOfShape: [0],
    DFT: [1],
    Expand: [1],
    HammingWindow: [0],
    HannWindow: [0],
    If: [0],
    Loop: [0, 1],
    MaxUnpool: [2],
    MelWeightMatrix: [0, 1],
    NonMaxSuppression: [0, 1, 2, 3, 4],
    NonZero: [0],
    OneHot: [1],
    Pad: [1],
    Range: [0, 1, 2],
    Reshape: [1],
    Resize: [1, 2, 3],
    STFT: [1, 3],
    SequenceAt: [1],
    Slice: [1, 2, 3, 4],
    Split: [1],
    SplitToSequence: [1],
    Tile: [1],
    TopK: [1],
    Unique: [0],
    Upsample: [1],
  }),
);
const READS_SHAPE_ONLY = /^(Shape|Size)$/;
const KEEPS_FIRST_SHAPE = /^Scatter/;

/**
 * By input, the outputs whose shape depends on its values, and not only on its shape: a detector's boxes,
 * for instance. The rows of such an output may add up to the size of a batch by chance, whatever the file calls
 * its axes, so they can never be shared out among requests.
 */
export function sizedOutputs(
  graph: Body,
  functions: ReadonlyMap<string, Body>,
  inputs: readonly string[],
): Map<string, string[]> {
  const search = searchFor(functions, (body) => body.outputs);
  return new Map(inputs.map((name) => [name, search(graph, [name])]));
}

/** Whether inputs of the same shapes always make about the same work. Any loop or call counts against that. */
export function hasFixedCost(graph: Body, functions: ReadonlyMap<string, Body>): boolean {
  if (functions.size > 0 || graph.nodes.some(({ subgraphs }) => subgraphs.length > 0)) return false;
  const search = searchFor(functions, ({ nodes }) => nodes.flatMap(({ outputs }) => outputs));
  return search(graph, graph.inputs).length === 0;
}

/** The result finds those of a body's `tensorsOf` whose shape depends on the values of `sources`. */
function searchFor(
  functions: ReadonlyMap<string, Body>,
  tensorsOf: (body: Body) => readonly string[],
): (body: Body, sources: readonly string[]) => string[] {
  const traced = new Map<Body, Dependents>();
  const known = new Map(SIZING_INPUTS);
  const sizingInputs = ({ operator, attributes }: Node): readonly number[] => {
    if (operator === "StringNormalizer") return attributes.has("stopwords") ? [0] : [];
    const called = functions.get(operator);
    if (called && !known.has(operator)) {
      known.set(operator, []); // A damaged file may have a function call itself.
      const sizes = (name: string): boolean => search(called, [name]).length > 0;
      known.set(
        operator,
        called.inputs.flatMap((name, index) => (sizes(name) ? [index] : [])),
      );
    }
    return known.get(operator) ?? [];
  };
  const search = (body: Body, sources: readonly string[]): string[] => {
    let dependents = traced.get(body);
    if (!dependents) {
      dependents = new Dependents(sizingInputs);
      dependents.add(body);
      traced.set(body, dependents);
    }
    const reached = dependents.from(sources.map(valuesOf));
    return tensorsOf(body).filter((name) => reached.has(shapeOf(name)));
  };
  return search;
}

const valuesOf = (tensor: string): string => `values ${tensor}`;
const shapeOf = (tensor: string): string => `shape ${tensor}`;

/** What depends on the values of each tensor, and what on its shape. */
class Dependents {
  readonly #edges = new Map<string, string[]>();
  readonly #sizingInputs: (node: Node) => readonly number[];

  constructor(sizingInputs: (node: Node) => readonly number[]) {
    this.#sizingInputs = sizingInputs;
  }

  add({ nodes }: Body): void {
    for (const node of nodes) {
      const { operator, inputs, subgraphs } = node;
      // An empty name stands for a tensor that is left out.
      const outputs = node.outputs.filter(Boolean);
      const [values, shapes] = [outputs.map(valuesOf), outputs.map(shapeOf)];
      const sizing = this.#sizingInputs(node);
      for (const [index, input] of inputs.entries()) {
        const passesShape = index === 0 || !KEEPS_FIRST_SHAPE.test(operator);
        this.#link(shapeOf(input), values);
        if (READS_SHAPE_ONLY.test(operator)) continue;
        this.#link(valuesOf(input), values);
        if (passesShape) this.#link(shapeOf(input), shapes);
        if (sizing.includes(index)) this.#link(valuesOf(input), shapes);
      }
      for (const subgraph of subgraphs) {
        this.add(subgraph);
        this.#pair(inputs, subgraph.inputs);
        if (operator === "Loop") {
          // A Loop's body gives the condition first, and its results are the next round's inputs.
          const [condition = "", ...results] = subgraph.outputs;
          this.#link(valuesOf(condition), [...values, ...shapes]);
          this.#pair(subgraph.outputs, subgraph.inputs.slice(1));
          this.#pair(results, node.outputs);
        } else {
          this.#pair(subgraph.outputs, node.outputs);
        }
      }
    }
  }

  from(sources: readonly string[]): Set<string> {
    const reached = new Set(sources);
    for (const source of reached) for (const next of this.#edges.get(source) ?? []) reached.add(next);
    return reached;
  }

  #pair(sources: readonly string[], targets: readonly string[]): void {
    for (const [index, source] of sources.entries()) {
      const target = targets[index];
      if (target) for (const part of [valuesOf, shapeOf]) this.#link(part(source), [part(target)]);
    }
  }

  #link(source: string, targets: readonly string[]): void {
    const edges = this.#edges.get(source);
    if (edges) edges.push(...targets);
    else this.#edges.set(source, [...targets]);
  }
}
