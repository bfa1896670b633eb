import type { Field, ProtobufFile, Span } from "./protobuf-file.ts";

/** The field numbers of onnx.proto. */
export const Model = { IR_VERSION: 1, GRAPH: 7, FUNCTION: 25 } as const;
export const GraphField = {
  NODE: 1,
  INITIALIZER: 5,
  INPUT: 11,
  OUTPUT: 12,
  VALUE_INFO: 13,
  SPARSE_INITIALIZER: 15,
} as const;
export const NodeField = { INPUT: 1, OUTPUT: 2, OPERATOR: 4, ATTRIBUTE: 5 } as const;
export const Attribute = {
  NAME: 1,
  STRING: 4,
  TENSOR: 5,
  GRAPH: 6,
  FLOATS: 7,
  INTS: 8,
  STRINGS: 9,
  TYPE: 20,
  SPARSE_TENSOR: 22,
} as const;
export const ValueInfo = { NAME: 1, TYPE: 2 } as const;
const FunctionField = { NAME: 1, INPUT: 4, OUTPUT: 5, NODE: 7 } as const;
const TensorField = { NAME: 8, EXTERNAL_DATA: 13, DATA_LOCATION: 14 } as const;
const Sparse = { VALUES: 1, INDICES: 2 } as const;
const Entry = { KEY: 1, VALUE: 2 } as const;
const EXTERNAL = 1;

export interface Node {
  readonly field: Field;
  readonly operator: string;
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly attributes: ReadonlyMap<string, Field>;
  /** The branches of an If, or the body of a Loop or a Scan. */
  readonly subgraphs: readonly Body[];
}

/** A graph, a subgraph or a function. */
export interface Body {
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly nodes: readonly Node[];
}

/** Reads the nodes of a model, and notes on the way where its tensors keep their data. */
export class BodyReader {
  /** By the path as the model writes it, the least size that each file of external data must have. */
  readonly externalData = new Map<string, number>();
  readonly #file: ProtobufFile;

  constructor(file: ProtobufFile) {
    this.#file = file;
  }

  async graph(graph: Span): Promise<Body & { readonly initialized: ReadonlySet<string> }> {
    const inputs: string[] = [];
    const outputs: string[] = [];
    const nodes: Node[] = [];
    const initialized = new Set<string>();
    for await (const field of this.#file.fields(graph)) {
      const { number } = field;
      if (number === GraphField.NODE) nodes.push(await this.#node(field));
      else if (number === GraphField.INPUT) inputs.push(await this.#file.textOf(field, ValueInfo.NAME));
      else if (number === GraphField.OUTPUT) outputs.push(await this.#file.textOf(field, ValueInfo.NAME));
      else if (number === GraphField.INITIALIZER) initialized.add(await this.#tensor(field));
      else if (number === GraphField.SPARSE_INITIALIZER) initialized.add(await this.#sparseTensor(field));
    }
    return { inputs, outputs, nodes, initialized };
  }

  /** By name. */
  async functions(model: Span): Promise<Map<string, Body>> {
    const functions = new Map<string, Body>();
    for await (const definition of this.#file.fields(model)) {
      if (definition.number !== Model.FUNCTION) continue;
      const body = { inputs: [] as string[], outputs: [] as string[], nodes: [] as Node[] };
      for await (const field of this.#file.fields(definition)) {
        if (field.number === FunctionField.NAME) functions.set(await this.#file.text(field), body);
        else if (field.number === FunctionField.INPUT) body.inputs.push(await this.#file.text(field));
        else if (field.number === FunctionField.OUTPUT) body.outputs.push(await this.#file.text(field));
        else if (field.number === FunctionField.NODE) body.nodes.push(await this.#node(field));
      }
    }
    return functions;
  }

  async #node(node: Field): Promise<Node> {
    let operator = "";
    const inputs: string[] = [];
    const outputs: string[] = [];
    const attributes = new Map<string, Field>();
    const subgraphs: Body[] = [];
    for await (const field of this.#file.fields(node)) {
      if (field.number === NodeField.INPUT) inputs.push(await this.#file.text(field));
      else if (field.number === NodeField.OUTPUT) outputs.push(await this.#file.text(field));
      else if (field.number === NodeField.OPERATOR) operator = await this.#file.text(field);
      if (field.number !== NodeField.ATTRIBUTE) continue;
      attributes.set(await this.#file.textOf(field, Attribute.NAME), field);
      for await (const part of this.#file.fields(field)) {
        if (part.number === Attribute.TENSOR) await this.#tensor(part);
        else if (part.number === Attribute.SPARSE_TENSOR) await this.#sparseTensor(part);
        else if (part.number === Attribute.GRAPH) subgraphs.push(await this.graph(part));
        // The lists of a tree ensemble have millions of items, each a field of its own.
        else if (part.number >= Attribute.FLOATS && part.number <= Attribute.STRINGS) break;
      }
    }
    return { field: node, operator, inputs, outputs, attributes, subgraphs };
  }

  /** Returns its name. */
  async #tensor(tensor: Span): Promise<string> {
    const file = this.#file;
    let name = "";
    let isExternal = false;
    const entries = new Map<string, string>();
    for await (const field of file.fields(tensor)) {
      if (field.number === TensorField.NAME) name = await file.text(field);
      else if (field.number === TensorField.DATA_LOCATION) isExternal = field.value === EXTERNAL;
      else if (field.number === TensorField.EXTERNAL_DATA)
        entries.set(await file.textOf(field, Entry.KEY), await file.textOf(field, Entry.VALUE));
    }
    const location = entries.get("location");
    if (isExternal && location) {
      // Without a length, the tensor still needs its first byte.
      const end = Number(entries.get("offset") ?? 0) + Number(entries.get("length") ?? 1) || 0;
      this.externalData.set(location, Math.max(end, this.externalData.get(location) ?? 0));
    }
    return name;
  }

  async #sparseTensor(sparse: Span): Promise<string> {
    const values = await this.#file.find(sparse, Sparse.VALUES);
    const indices = await this.#file.find(sparse, Sparse.INDICES);
    if (indices) await this.#tensor(indices);
    return values ? this.#tensor(values) : "";
  }
}
