import { open, stat } from "node:fs/promises";
import { join } from "node:path";
import { invalid, messageOf } from "../../base/status.ts";
import type { ModelSource } from "../../contract/backend.ts";
import type { Datatype } from "../../tensor/datatype.ts";
import type { Shape } from "../../tensor/tensor.ts";
import { datatypeOfElement } from "./element-types.ts";
import { ProtobufFile, type Span } from "./protobuf-file.ts";

export interface GraphPort {
  readonly name: string;
  /** Undefined for what cannot be served: a map, a sequence, or a tensor of an unusual type. */
  readonly datatype: Datatype | undefined;
  /** With -1 for any size. Undefined if the file does not say. */
  readonly shape: Shape | undefined;
  /** Of ONNX's optional type. */
  readonly optional: boolean;
}

export interface Graph {
  readonly inputs: readonly GraphPort[];
  /** Inputs that have an initializer. A request may override them. */
  readonly defaulted: readonly GraphPort[];
  readonly outputs: readonly GraphPort[];
}

/** The field numbers of onnx.proto. */
const Model = { IR_VERSION: 1, GRAPH: 7 } as const;
const GraphField = { INITIALIZER: 5, INPUT: 11, OUTPUT: 12, SPARSE_INITIALIZER: 15 } as const;
const ValueInfo = { NAME: 1, TYPE: 2 } as const;
const Type = { TENSOR: 1, OPTIONAL: 9 } as const;
const TensorType = { ELEMENT: 1, SHAPE: 2 } as const;
const TENSOR_NAME = 8;
const SPARSE_VALUES = 1;
const OPTIONAL_ELEMENT = 1;
const SHAPE_DIMENSION = 1;
const DIMENSION_VALUE = 1;

/** Before this, every initializer had to be listed as an input, and none could be overridden. */
const OVERRIDES_FROM_IR_VERSION = 4;
const FILENAME = "model.onnx";

/** A folder in the file's place holds model.onnx and its external data. */
export async function findModelFile({
  directory,
  version,
  config,
}: Pick<ModelSource, "directory" | "version" | "config">): Promise<string> {
  const path = join(directory, String(version), config.defaultModelFilename || FILENAME);
  const isFolder = (await stat(path).catch(() => undefined))?.isDirectory();
  const file = isFolder ? join(path, FILENAME) : path;
  if ((await stat(file).catch(() => undefined))?.isFile()) return file;
  throw invalid(
    `unable to find '${file}' for model '${config.name}'. Put the ONNX file there, or name it in 'default_model_filename'.`,
  );
}

/** Steps over the weights, so the size of the file does not matter. */
export async function readGraph(path: string, abort: AbortSignal): Promise<Graph> {
  try {
    const handle = await open(path);
    try {
      return await readModel(new ProtobufFile(handle, abort), { start: 0, end: (await handle.stat()).size });
    } finally {
      await handle.close();
    }
  } catch (cause) {
    abort.throwIfAborted();
    throw invalid(
      `'${path}' cannot be read as an ONNX model: ${messageOf(cause)}. ` +
        "Copy or export it again; if it comes from Git, run 'git lfs pull'.",
    );
  }
}

async function readModel(file: ProtobufFile, model: Span): Promise<Graph> {
  const graph = await file.find(model, Model.GRAPH);
  if (!graph) throw new Error("it holds no graph");
  const inputs: GraphPort[] = [];
  const outputs: GraphPort[] = [];
  const initialized = new Set<string>();
  for await (const field of file.fields(graph)) {
    if (field.number === GraphField.INPUT) inputs.push(await readPort(file, field));
    else if (field.number === GraphField.OUTPUT) outputs.push(await readPort(file, field));
    else if (field.number === GraphField.INITIALIZER)
      initialized.add(await readText(file, field, TENSOR_NAME));
    else if (field.number === GraphField.SPARSE_INITIALIZER) {
      const values = await file.find(field, SPARSE_VALUES);
      if (values) initialized.add(await readText(file, values, TENSOR_NAME));
    }
  }
  const overrides = ((await file.find(model, Model.IR_VERSION))?.value ?? 0) >= OVERRIDES_FROM_IR_VERSION;
  return {
    inputs: inputs.filter(({ name }) => !initialized.has(name)),
    defaulted: inputs.filter(({ name }) => overrides && initialized.has(name)),
    outputs,
  };
}

async function readText(file: ProtobufFile, message: Span, number: number): Promise<string> {
  const field = await file.find(message, number);
  return field ? file.text(field) : "";
}

async function readPort(file: ProtobufFile, valueInfo: Span): Promise<GraphPort> {
  const name = await readText(file, valueInfo, ValueInfo.NAME);
  const declared = await file.find(valueInfo, ValueInfo.TYPE);
  const optional = declared && (await file.find(declared, Type.OPTIONAL));
  const type = optional ? await file.find(optional, OPTIONAL_ELEMENT) : declared;
  const tensor = type && (await file.find(type, Type.TENSOR));
  const element = tensor && (await file.find(tensor, TensorType.ELEMENT));
  const shape = tensor && (await file.find(tensor, TensorType.SHAPE));
  return {
    name,
    datatype: element && datatypeOfElement(element.value),
    shape: shape && (await readShape(file, shape)),
    optional: optional !== undefined,
  };
}

async function readShape(file: ProtobufFile, shape: Span): Promise<Shape> {
  const sizes: number[] = [];
  for await (const dimension of file.fields(shape)) {
    if (dimension.number !== SHAPE_DIMENSION) continue;
    const size = (await file.find(dimension, DIMENSION_VALUE))?.value ?? -1;
    sizes.push(Number.isSafeInteger(size) ? size : -1);
  }
  return sizes;
}
