import { create } from "@bufbuild/protobuf";
import { invalid, quote } from "../../base/status.ts";
import { dataTypeNumber } from "../../config/tensor-specs.ts";
import { cloneConfig, forbidsBatching } from "../../config/written-zero.ts";
import {
  type DataType,
  type ModelConfig,
  ModelDynamicBatchingSchema,
  ModelInputSchema,
  ModelOutputSchema,
} from "../../generated/model_config_pb.ts";
import { showShape } from "../../tensor/tensor.ts";
import { claimedInputs, claimedOutputs } from "../claims.ts";
import { mayHaveBatchAxis } from "./check.ts";
import { dataSizedOutputs, type Graph, type GraphTensorSpec } from "./graph.ts";

/**
 * A copy with what the graph says. As in Triton, a configuration that has both inputs and outputs is
 * left alone. What cannot be served is left out.
 */
export function completed(given: ModelConfig, graph: Graph, defaultMaxBatchSize: number): ModelConfig {
  const lacksInputs = given.input.length + given.batchInput.length === 0;
  const lacksOutputs = given.output.length === 0;
  if (!lacksInputs && !lacksOutputs) return given;

  const config = cloneConfig(given);
  const servable = ({ datatype }: GraphTensorSpec): boolean => datatype !== undefined;
  const inputs = graph.inputs.filter(servable);
  const outputs = graph.outputs.filter(servable);
  const fixed = [...inputs, ...outputs].filter(({ shape }) => shape && shape[0] !== -1);
  const isAsked = given.maxBatchSize !== 0;
  // To add an output by name does not change the shapes in which the other tensors travel.
  const hasRows =
    isAsked ||
    (defaultMaxBatchSize > 0 &&
      !forbidsBatching(given) &&
      fixed.every(({ name }) => graph.inferred?.has(name)));
  if (isAsked) refuseFixedRows(given, inputs, outputs);
  if (isAsked || (hasRows && fixed.length === 0)) completeBatching(config, graph, defaultMaxBatchSize);
  // Sequence controls and state pass between the server and the graph, not through a client.
  const taken = new Set([...claimedInputs(given), ...claimedOutputs(given)].map(({ name }) => name));
  const open = ({ name }: GraphTensorSpec): boolean => !taken.has(name);
  if (lacksInputs) {
    config.input = inputs
      .filter(open)
      .map((spec) =>
        create(ModelInputSchema, { ...describe(config, spec, hasRows), optional: spec.optional }),
      );
  }
  if (lacksOutputs) {
    // A client can read an output whatever its rank turns out to be.
    const anyShape = config.maxBatchSize > 0 ? [-1, -1] : [-1];
    config.output = outputs
      .filter(open)
      .map((spec) =>
        create(
          ModelOutputSchema,
          describe(config, { ...spec, shape: spec.shape ?? anyShape }, hasRows && !!spec.shape),
        ),
      );
  }
  return config;
}

function refuseFixedRows(config: ModelConfig, inputs: Graph["inputs"], outputs: Graph["outputs"]): void {
  const fixed =
    inputs.find(({ shape }) => shape && !mayHaveBatchAxis(config, "input", shape)) ??
    outputs.find(({ shape }) => shape && !mayHaveBatchAxis(config, "output", shape));
  if (!fixed?.shape) return;
  throw invalid(
    `autofill failed for model ${quote(config.name)}: model does not support batching while non-zero ` +
      `max_batch_size is specified. The tensor ${quote(fixed.name)} has the shape ${showShape(fixed.shape)}. ` +
      "Remove 'max_batch_size', or export the model with a dynamic first axis.",
  );
}

/**
 * A first axis that is free need not count requests. The model gets a batcher if the graph shows that it does,
 * and no batch dimension if the graph shows that it does not. In between, requests have a batch dimension, as
 * Triton would give them, but each runs by itself.
 */
function completeBatching(config: ModelConfig, graph: Graph, defaultSize: number): void {
  const inputs = graph.inputs.map(({ name }) => name);
  const inputAxes = new Set(inputs.flatMap((name) => graph.firstAxes.get(name) ?? []));
  const isNamedAlike = (output: string): boolean => inputAxes.has(graph.firstAxes.get(output) ?? "");
  const served = config.output.length > 0 ? config.output : graph.outputs.filter(({ datatype }) => datatype);
  const dataSized = dataSizedOutputs(graph, inputs).filter((name) => served.some((one) => one.name === name));
  const isAsked = config.maxBatchSize !== 0;
  // Each of these is written with the batch dimension in mind.
  const countsOnBatches =
    isAsked ||
    config.schedulingChoice.case !== undefined ||
    config.input.length + config.output.length + config.modelWarmup.length > 0;
  if (!countsOnBatches && !dataSized.every(isNamedAlike)) return;
  config.maxBatchSize ||= defaultSize;
  // Of a custom operator, only the file can tell.
  const isOpaque = Boolean(config.modelOperations) && !served.every(({ name }) => isNamedAlike(name));
  const isShown = dataSized.length === 0 && inputAxes.size <= 1 && !isOpaque;
  if ((isAsked || isShown) && config.maxBatchSize > 1 && config.schedulingChoice.case === undefined) {
    config.schedulingChoice = { case: "dynamicBatching", value: create(ModelDynamicBatchingSchema) };
  }
}

/** With `hasRows`, a tensor of one number a row travels as a column, whether or not the model batches. */
function describe(
  config: ModelConfig,
  { name, datatype, shape }: GraphTensorSpec,
  hasRows: boolean,
): { name: string; dataType: DataType; dims: bigint[]; reshape?: { shape: bigint[] } } {
  if (!datatype || !shape) {
    throw invalid(
      `the ONNX file of model ${quote(config.name)} does not say how many dimensions ${quote(name)} has. ` +
        "List the model's inputs and outputs in config.pbtxt.",
    );
  }
  // A configuration cannot say 0, which some exporters write for "any size".
  const dims = shape.slice(config.maxBatchSize > 0 ? 1 : 0).map((size) => BigInt(size || -1));
  const spec = { name, dataType: dataTypeNumber(datatype), dims };
  const isColumn = shape.length === 1 && (config.maxBatchSize > 0 || (hasRows && shape[0] === -1));
  if (isColumn) return { ...spec, dims: [...dims, 1n], reshape: { shape: dims } };
  return dims.length > 0 ? spec : { ...spec, dims: [1n] };
}
