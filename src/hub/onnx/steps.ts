/** What the steps of all ONNX pipelines share. */
import { basename, dirname, relative } from "node:path";
import type { Graph, GraphTensorSpec } from "../../backends/onnx/graph.ts";
import { invalid, quote, type StatusError } from "../../base/status.ts";
import type { Step } from "../ensemble.ts";
import type { HubFiles } from "../files.ts";
import {
  type FileContent,
  type Folder,
  lines,
  literal,
  output,
  type Parameters,
  parameterLines,
} from "../folder.ts";
import type { Weights } from "./weights.ts";

/** The ensemble's name for what the graph gives. */
export const MODEL_OUTPUT = "model_output";
export const GRAPH_ROLE = "onnx";

export interface GraphUse extends Pick<Step, "inputs"> {
  readonly weights: Weights;
  readonly maxBatchSize: number;
  readonly declarations: readonly string[];
  /** The output that the next step reads. */
  readonly gives: GraphTensorSpec;
  /** Further lines of its config.pbtxt. */
  readonly more: readonly string[];
}

export function graphStep({ weights, maxBatchSize, declarations, inputs, gives, more }: GraphUse): Step {
  const folder = {
    "config.pbtxt": lines(
      'backend: "onnxruntime"',
      `default_model_filename: ${literal(basename(weights.graph))}`,
      `max_batch_size: ${maxBatchSize}`,
      ...declarations,
      output(gives.name, `${gives.datatype}`, dimsOf(gives)),
      "dynamic_batching { }",
      ...more,
    ),
    ...Object.fromEntries(
      [weights.graph, ...weights.externalData].map((path) => [
        `1/${relative(dirname(weights.graph), path)}`,
        { hub: path },
      ]),
    ),
  };
  return { role: GRAPH_ROLE, folder, inputs, outputs: { [gives.name]: MODEL_OUTPUT } };
}

/** Complete, so that it loads without auto-completion, and `despina check` can follow the wiring. */
export function typescriptConfig(parameters: Parameters, declarations: readonly string[]): FileContent {
  return lines(
    'backend: "typescript"',
    "max_batch_size: 64",
    ...declarations,
    "dynamic_batching { }",
    ...parameterLines(parameters),
  );
}

/** The source files of a step, from its folder in pipeline/. */
export function templates(step: string, modules: readonly string[]): Folder {
  return Object.fromEntries(modules.map((name) => [`1/${name}.ts`, { template: `${step}/${name}.ts` }]));
}

/** Tells a TypeScript step the type of one of the graph's tensors. */
export function specFile(verb: string, constant: string, tensor: GraphTensorSpec): FileContent {
  return lines(
    `/** What the ONNX model ${verb}. */`,
    `export const ${constant} = { datatype: "${tensor.datatype}", dims: [${anyDims(tensor).join(", ")}] } as const;`,
  );
}

export function dimsOf({ shape = [] }: GraphTensorSpec): number[] {
  return shape.slice(1).map((size) => size || -1);
}

export function anyDims({ shape = [-1, -1] }: GraphTensorSpec): number[] {
  return shape.slice(1).map(() => -1);
}

export function widthOf({ shape }: GraphTensorSpec): number {
  return shape?.at(-1) || -1;
}

/** The first of these names that the graph gives as floats of this rank. */
export function outputOf(
  { outputs }: Graph,
  rank: number,
  names: readonly string[],
): GraphTensorSpec | undefined {
  const floats = outputs.filter(({ datatype }) => datatype === "FP32" || datatype === "FP16");
  return names.flatMap((name) =>
    floats.filter((spec) => spec.name === name && spec.shape?.length === rank),
  )[0];
}

export function noOutput(files: HubFiles, { outputs }: Graph, wanted: string): StatusError {
  const names = outputs.map(({ name }) => quote(name)).join(", ");
  return invalid(`the ONNX file of ${files.label} gives ${names}, and none is ${wanted}. Check --task.`);
}
