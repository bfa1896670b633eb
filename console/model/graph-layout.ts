import type { ModelConfig } from "../api/documents.ts";

export const NODE_HEIGHT = 62;
const WIDTHS = { input: 120, step: 190, output: 120, bend: 0 };
const COLUMN_GAP = 84;
const ROW_GAP = 18;

export interface GraphNode {
  /** A bend leads an edge through a column that it would otherwise cross. */
  readonly kind: keyof typeof WIDTHS;
  readonly name: string;
  /** Among the steps. */
  readonly index: number;
  /** Each with the tensors that come from it. */
  readonly sources: Map<GraphNode, string[]>;
  column: number;
  x: number;
  /** Of its middle. */
  y: number;
  width: number;
}

export interface Layout {
  readonly nodes: readonly GraphNode[];
  readonly width: number;
  readonly height: number;
}

function nodeOf(kind: GraphNode["kind"], name: string, index = -1): GraphNode {
  return { kind, name, index, sources: new Map(), column: -1, x: 0, y: 0, width: 0 };
}

/** From left to right: inputs, then each step after all that it reads, then outputs. */
export function layOut(config: ModelConfig): Layout {
  const nodes = connect(config);
  const place = (node: GraphNode): number => {
    if (node.column < 0)
      node.column = Math.max(node.kind === "input" ? -1 : 0, ...[...node.sources.keys()].map(place)) + 1;
    return node.column;
  };
  const last = Math.max(...nodes.map(place));
  for (const node of nodes) if (node.kind === "output") node.column = last;
  nodes.push(...nodes.flatMap(bendsBefore));

  const columns = Array.from({ length: last + 1 }, (_, at) => nodes.filter(({ column }) => column === at));
  const pitch = NODE_HEIGHT + ROW_GAP;
  const height = Math.max(...columns.map(({ length }) => length)) * pitch;
  let x = 0;
  for (const column of columns) {
    const width = Math.max(0, ...column.map(({ kind }) => WIDTHS[kind]));
    column.sort((a, b) => pullOn(a) - pullOn(b));
    for (const [row, node] of column.entries()) {
      Object.assign(node, { x, width, y: height / 2 + (row - (column.length - 1) / 2) * pitch });
    }
    x += width + COLUMN_GAP;
  }
  return { nodes, width: x - COLUMN_GAP, height };
}

function connect({ input, output, ensemble_scheduling }: ModelConfig): GraphNode[] {
  const steps = (ensemble_scheduling?.step ?? []).map((step, index) => ({
    node: nodeOf("step", step.model_name, index),
    reads: Object.values(step.input_map),
    writes: Object.values(step.output_map),
  }));
  const all = [
    ...input.map(({ name }) => ({ node: nodeOf("input", name), reads: [], writes: [name] })),
    ...steps,
    ...output.map(({ name }) => ({ node: nodeOf("output", name), reads: [name], writes: [] })),
  ];
  const writers = new Map(all.flatMap(({ node, writes }) => writes.map((tensor) => [tensor, node] as const)));
  for (const { node, reads } of all) {
    for (const tensor of new Set(reads)) {
      const source = writers.get(tensor);
      if (source) node.sources.set(source, [...(node.sources.get(source) ?? []), tensor]);
    }
  }
  return all.map(({ node }) => node);
}

function bendsBefore(node: GraphNode): GraphNode[] {
  return [...node.sources].flatMap(([source, tensors]) => {
    if (source.column === node.column - 1) return [];
    const bend = { ...nodeOf("bend", ""), column: node.column - 1 };
    node.sources.delete(source);
    node.sources.set(bend, []);
    bend.sources.set(source, node.kind === "output" ? [] : tensors);
    return [bend, ...bendsBefore(bend)];
  });
}

/** The mean height of its sources. Sorting by it uncrosses most edges. */
function pullOn({ sources }: GraphNode): number {
  return [...sources.keys()].reduce((total, { y }) => total + y, 0) / (sources.size || 1);
}
