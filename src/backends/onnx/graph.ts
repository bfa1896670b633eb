import { open, stat } from "node:fs/promises";
import { join } from "node:path";
import { invalid, messageOf } from "../../base/status.ts";
import type { ModelSource } from "../../contract/backend.ts";
import type { Datatype } from "../../tensor/datatype.ts";
import type { Shape } from "../../tensor/tensor.ts";
import { BodyReader, GraphField, Model, ValueInfo } from "./body.ts";
import { hasFixedCost, sizedOutputs } from "./data-sized.ts";
import { localeEdits, unzipped } from "./edits.ts";
import { datatypeOfElement } from "./element-types.ts";
import type { Edit } from "./plan.ts";
import { ProtobufFile, type Span } from "./protobuf-file.ts";

/** An input or output, as the graph declares it. */
export interface GraphTensorSpec {
  readonly name: string;
  /** Undefined for what cannot be served: a map, a sequence, or a tensor of an unusual type. */
  readonly datatype: Datatype | undefined;
  /** With -1 for any size. Undefined if the file does not say. */
  readonly shape: Shape | undefined;
  /** Of ONNX's optional type. */
  readonly optional: boolean;
}

export interface Graph {
  readonly inputs: readonly GraphTensorSpec[];
  /** Inputs that have an initializer. A request may override them. */
  readonly defaulted: readonly GraphTensorSpec[];
  /** That of a ZipMap is the tensor of its probabilities. */
  readonly outputs: readonly GraphTensorSpec[];
  /** The outputs that the file declares by name only. They have no datatype until ONNX Runtime is asked. */
  readonly untyped: ReadonlySet<string>;
  /** The same outputs, once it has been. */
  readonly inferred?: ReadonlySet<string>;
  /** What the file calls the first axis of each input and output, where it does. */
  readonly firstAxes: ReadonlyMap<string, string>;
  /** The classes of each ZipMap, by output. */
  readonly labels: ReadonlyMap<string, readonly string[]>;
  /** The files that hold its weights, by their paths from the graph's folder, and the bytes that each needs. */
  readonly externalData: ReadonlyMap<string, number>;
  readonly edits: readonly Edit[];
  /** By input, the outputs whose shape depends on its values. */
  readonly sizedOutputs: ReadonlyMap<string, readonly string[]>;
  readonly hasFixedCost: boolean;
}

/** The outputs whose shape depends on the values in these inputs. */
export function dataSizedOutputs({ outputs, sizedOutputs }: Graph, inputs: readonly string[]): string[] {
  const sized = new Set(inputs.flatMap((input) => sizedOutputs.get(input) ?? []));
  return outputs.map(({ name }) => name).filter((name) => sized.has(name));
}

/** The field numbers of onnx.proto. */
const Type = { TENSOR: 1, OPTIONAL: 9 } as const;
const TensorType = { ELEMENT: 1, SHAPE: 2 } as const;
const Dimension = { VALUE: 1, NAME: 2 } as const;
const OPTIONAL_ELEMENT = 1;
const SHAPE_DIMENSION = 1;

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
  const reader = new BodyReader(file);
  const body = await reader.graph(graph);
  const functions = await reader.functions(model);
  const edits = await localeEdits(file, [body, ...functions.values()]);
  const inputs: GraphTensorSpec[] = [];
  const outputs: GraphTensorSpec[] = [];
  const untyped = new Set<string>();
  const firstAxes = new Map<string, string>();
  const labels = new Map<string, string[]>();
  for await (const field of file.fields(graph)) {
    if (field.number !== GraphField.INPUT && field.number !== GraphField.OUTPUT) continue;
    const { isTyped, firstAxis, ...spec } = await readDeclaration(file, field);
    const { name } = spec;
    if (firstAxis) firstAxes.set(name, firstAxis);
    if (field.number === GraphField.INPUT) {
      inputs.push(spec);
      continue;
    }
    const zipMap = spec.datatype ? undefined : await unzipped(file, graph, body, name);
    outputs.push(zipMap ? { ...spec, datatype: "FP32", shape: [-1, zipMap.classes.length] } : spec);
    edits.push(...(zipMap?.edits ?? []));
    if (zipMap) labels.set(name, zipMap.classes);
    else if (!isTyped) untyped.add(name);
  }
  const overrides = ((await file.find(model, Model.IR_VERSION))?.value ?? 0) >= OVERRIDES_FROM_IR_VERSION;
  return {
    inputs: inputs.filter(({ name }) => !body.initialized.has(name)),
    defaulted: inputs.filter(({ name }) => overrides && body.initialized.has(name)),
    outputs,
    untyped,
    firstAxes,
    labels,
    externalData: reader.externalData,
    edits,
    sizedOutputs: sizedOutputs(
      body,
      functions,
      inputs.map(({ name }) => name),
    ),
    hasFixedCost: hasFixedCost(body, functions),
  };
}

async function readDeclaration(
  file: ProtobufFile,
  valueInfo: Span,
): Promise<GraphTensorSpec & { isTyped: boolean; firstAxis: string | undefined }> {
  const declared = await file.find(valueInfo, ValueInfo.TYPE);
  const optional = declared && (await file.find(declared, Type.OPTIONAL));
  const type = optional ? await file.find(optional, OPTIONAL_ELEMENT) : declared;
  const tensor = type && (await file.find(type, Type.TENSOR));
  const element = tensor && (await file.find(tensor, TensorType.ELEMENT));
  const shape = tensor && (await file.find(tensor, TensorType.SHAPE));
  const first = shape && (await file.find(shape, SHAPE_DIMENSION));
  return {
    name: await file.textOf(valueInfo, ValueInfo.NAME),
    datatype: element && datatypeOfElement(element.value),
    shape: shape && (await readShape(file, shape)),
    optional: optional !== undefined,
    isTyped: tensor ? Boolean(element?.value) : type !== undefined && type.end > type.start,
    firstAxis: first && (await file.textOf(first, Dimension.NAME)),
  };
}

async function readShape(file: ProtobufFile, shape: Span): Promise<Shape> {
  const sizes: number[] = [];
  for await (const dimension of file.fields(shape)) {
    if (dimension.number !== SHAPE_DIMENSION) continue;
    const size = (await file.find(dimension, Dimension.VALUE))?.value ?? -1;
    sizes.push(Number.isSafeInteger(size) ? size : -1);
  }
  return sizes;
}
