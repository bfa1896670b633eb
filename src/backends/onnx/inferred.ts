import type { ModelConfig } from "../../generated/model_config_pb.ts";
import { claimedOutputs } from "../claims.ts";
import { datatypeOfElement } from "./element-types.ts";
import type { Graph } from "./graph.ts";
import type { InferredOutput } from "./plan.ts";

/** Whether the file leaves out something that a load needs. Asking ONNX Runtime costs one more load of the model. */
export function needsInference(config: ModelConfig, { outputs, untyped }: Graph): boolean {
  if (config.output.length > 0) return claimedOutputs(config).some(({ name }) => untyped.has(name));
  return outputs.some(({ name, datatype, shape }) => untyped.has(name) || (datatype && !shape));
}

/** `inferred` has every output, in the file's order. What the file does say stays. */
export function withInferred(graph: Graph, inferred: readonly InferredOutput[]): Graph {
  const outputs = graph.outputs.map((spec, index) => {
    const { elementType = 0, shape } = inferred[index] ?? {};
    return { ...spec, datatype: spec.datatype ?? datatypeOfElement(elementType), shape: spec.shape ?? shape };
  });
  return { ...graph, outputs, untyped: new Set(), inferred: graph.untyped };
}
