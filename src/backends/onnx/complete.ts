import { clone, create } from "@bufbuild/protobuf";
import { invalid, quote } from "../../base/status.ts";
import { dataTypeNumber } from "../../config/tensor-specs.ts";
import {
  type DataType,
  type ModelConfig,
  ModelConfigSchema,
  ModelDynamicBatchingSchema,
  ModelInputSchema,
  ModelOutputSchema,
} from "../../generated/model_config_pb.ts";
import { showShape } from "../../tensor/tensor.ts";
import { claimedInputs, claimedOutputs } from "../claims.ts";
import type { Graph, GraphPort } from "./graph.ts";

/**
 * A copy with what the graph says. As in Triton, a configuration that has both inputs and outputs is
 * left alone. What cannot be served is left out.
 */
export function completed(given: ModelConfig, graph: Graph, defaultMaxBatchSize: number): ModelConfig {
  const lacksInputs = given.input.length + given.batchInput.length === 0;
  const lacksOutputs = given.output.length === 0;
  if (!lacksInputs && !lacksOutputs) return given;

  const config = clone(ModelConfigSchema, given);
  const servable = ({ datatype }: GraphPort): boolean => datatype !== undefined;
  const inputs = graph.inputs.filter(servable);
  const outputs = graph.outputs.filter(servable);
  completeBatching(config, [...inputs, ...outputs], defaultMaxBatchSize);
  // Sequence controls and state pass between the server and the graph, not through a client.
  const taken = new Set([...claimedInputs(given), ...claimedOutputs(given)].map(({ name }) => name));
  const open = ({ name }: GraphPort): boolean => !taken.has(name);
  if (lacksInputs) {
    config.input = inputs
      .filter(open)
      .map((spec) => create(ModelInputSchema, { ...describe(config, spec), optional: spec.optional }));
  }
  if (lacksOutputs) {
    config.output = outputs.filter(open).map((spec) => create(ModelOutputSchema, describe(config, spec)));
  }
  return config;
}

function completeBatching(config: ModelConfig, specs: readonly GraphPort[], defaultSize: number): void {
  const fixed = specs.find(({ shape }) => shape && shape[0] !== -1);
  if (fixed?.shape && config.maxBatchSize !== 0) {
    throw invalid(
      `autofill failed for model ${quote(config.name)}: model does not support batching while non-zero ` +
        `max_batch_size is specified. The tensor ${quote(fixed.name)} has the shape ${showShape(fixed.shape)}. ` +
        "Remove 'max_batch_size', or export the model with a dynamic first axis.",
    );
  }
  if (fixed) return;
  config.maxBatchSize ||= Math.max(defaultSize, 0);
  if (config.maxBatchSize > 1 && config.schedulingChoice.case === undefined) {
    config.schedulingChoice = { case: "dynamicBatching", value: create(ModelDynamicBatchingSchema) };
  }
}

function describe(
  config: ModelConfig,
  { name, datatype, shape }: GraphPort,
): { name: string; dataType: DataType; dims: bigint[]; reshape?: { shape: bigint[] } } {
  if (!datatype || !shape) {
    throw invalid(
      `the ONNX file of model ${quote(config.name)} does not say how many dimensions ${quote(name)} has. ` +
        "List the model's inputs and outputs in config.pbtxt.",
    );
  }
  const batches = config.maxBatchSize > 0;
  // A configuration cannot say 0, which some exporters write for "any size".
  const dims = shape.slice(batches ? 1 : 0).map((size) => BigInt(size || -1));
  const spec = { name, dataType: dataTypeNumber(datatype), dims };
  if (dims.length > 0) return spec;
  return batches ? { ...spec, dims: [1n], reshape: { shape: [] } } : { ...spec, dims: [1n] };
}
