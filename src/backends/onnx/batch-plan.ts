import { BatchInput_Kind, DataType, type ModelConfig } from "../../generated/model_config_pb.ts";
import { claimedInputs, claimedOutputs } from "../claims.ts";
import { dataSizedOutputs, type Graph } from "./graph.ts";
import type { BatchInputKind, BatchPlan } from "./plan.ts";

export function batchPlan(config: ModelConfig, graph: Graph): BatchPlan {
  // A batch input tells of the requests' shapes, not of their values.
  const data = claimedInputs(config).filter(({ path }) => !path.startsWith("batch_input"));
  const dataSized =
    config.maxBatchSize > 0
      ? dataSizedOutputs(
          graph,
          data.map(({ name }) => name),
        )
      : [];
  return {
    dataSized: claimedOutputs(config).flatMap(({ name }) => (dataSized.includes(name) ? [name] : [])),
    ragged: config.input.filter((input) => input.allowRaggedBatch).map(({ name }) => name),
    scalarInputs: [...graph.inputs, ...graph.defaulted]
      .filter(({ shape }) => shape?.length === 0)
      .map(({ name }) => name),
    scalarOutputs: claimedOutputs(config).flatMap(({ name, shape }) =>
      shape?.every((size) => Math.abs(size) === 1) ? [[name, shape.map(Math.abs)] as const] : [],
    ),
    batchInputs: config.batchInput.flatMap(({ targetName, kind, dataType, sourceInput: [source = ""] }) =>
      targetName.map((name) => ({
        name,
        source,
        kind: BatchInput_Kind[kind] as BatchInputKind,
        datatype: dataType === DataType.TYPE_FP32 ? ("FP32" as const) : ("INT32" as const),
      })),
    ),
    scattered: config.batchOutput.flatMap(({ targetName, sourceInput: [source = ""] }) =>
      targetName.map((name) => [name, source] as const),
    ),
  };
}
