import { quote } from "../../base/status.ts";
import type { Problem, Problems } from "../../config/problems.ts";
import { suggestName } from "../../config/suggest.ts";
import { dataTypeNumber, isDecoupled } from "../../config/tensor-specs.ts";
import { DataType, type ModelConfig } from "../../generated/model_config_pb.ts";
import { type Shape, showShape } from "../../tensor/tensor.ts";
import { type Claim, claimedInputs, claimedOutputs } from "../claims.ts";
import type { Graph, GraphTensorSpec } from "./graph.ts";

type Side = "input" | "output";

const NAMES_SHOWN = 20;
const UNSERVABLE = "is not a tensor of a datatype that clients have";

/** Every way in which a configuration contradicts its graph. */
export function graphProblems(config: ModelConfig, graph: Graph): Problem[] {
  const inputs = claimedInputs(config);
  const accepted = [...graph.inputs, ...graph.defaulted];
  const problems = [
    ...inputs.flatMap((claim) => [...claimProblems(config, claim, "input", accepted)]),
    ...unfedProblems(inputs, graph),
    ...claimedOutputs(config)
      .filter(({ name }) => !graph.untyped.has(name))
      .flatMap((claim) => [...claimProblems(config, claim, "output", graph.outputs)]),
  ];
  if (config.output.length === 0 && graph.untyped.size === 0) {
    const message = `the model must have an output that is a tensor. The graph has ${namesOf(graph.outputs)}.`;
    problems.push({ path: "output", message });
  }
  if (isDecoupled(config)) {
    const message = "an ONNX model answers each request once. Remove 'decoupled'.";
    problems.push({ path: "model_transaction_policy.decoupled", message });
  }
  return problems;
}

function* claimProblems(
  config: ModelConfig,
  { name, path, nameField, dataType, shape }: Claim,
  side: Side,
  specs: readonly GraphTensorSpec[],
): Problems {
  const subject = `${side} ${quote(name)}`;
  const spec = specs.find((candidate) => candidate.name === name);
  if (!spec) {
    const fix = suggestName(
      name,
      specs.map((known) => known.name),
      "Use the graph's name.",
    );
    const message = `unexpected inference ${subject}, allowed ${side}s are: ${namesOf(specs)}. ${fix}`;
    yield { path: `${path}.${nameField}`, message };
    return;
  }
  if (!spec.datatype) {
    const remedy = side === "output" ? "Remove it to serve the other outputs, or export" : "Export";
    const message = `the graph's ${subject} ${UNSERVABLE}. ${remedy} the model with a plain tensor there.`;
    yield { path: `${path}.${nameField}`, message };
    return;
  }
  const actual = dataTypeNumber(spec.datatype);
  if (actual !== dataType) {
    const message =
      `configuration expects datatype ${DataType[dataType]} for ${subject}, model provides ` +
      `${DataType[actual]}. Write data_type: ${DataType[actual]}.`;
    yield { path: `${path}.data_type`, message };
  }
  const fault = shape && spec.shape && faultOfShape(config, side, shape, spec.shape);
  if (fault) yield { path: `${path}.dims`, message: `${subject} ${fault}` };
}

/** Converters of tree models declare one label for any batch, so an output's 1 need not be true. */
export function mayHaveBatchAxis({ maxBatchSize }: ModelConfig, side: Side, [first]: Shape): boolean {
  return first === -1 || (first === 1 && (side === "output" || maxBatchSize === 1));
}

/** A claim may be wider than the graph. ONNX Runtime then refuses the requests that do not fit. */
function faultOfShape(config: ModelConfig, side: Side, claimed: Shape, actual: Shape): string | undefined {
  const batches = config.maxBatchSize > 0;
  const inGraph = `has the shape ${showShape(actual)} in the graph`;
  if (batches && !mayHaveBatchAxis(config, side, actual)) {
    return (
      `${inGraph}, but for the model to support batching the first dimension must be -1. ` +
      "Set 'max_batch_size' to 0, or export the model with a dynamic first axis."
    );
  }
  if (actual.length === 0) {
    return claimed.every((size) => Math.abs(size) === 1)
      ? undefined
      : "is a scalar in the graph. Write dims: [1].";
  }
  const agrees = (size: number, axis: number): boolean =>
    size <= 0 || [size, -1].includes(claimed[axis] ?? 0);
  if (actual.length === claimed.length && actual.every(agrees)) return undefined;
  const dims = showShape(actual.slice(batches ? 1 : 0));
  const remedy = dims === "[]" ? "dims: [1] and reshape { shape: [] }" : `dims: ${dims}`;
  const counted = batches ? ", counting the batch dimension" : "";
  return `${inGraph}, but the configuration makes it ${showShape(claimed)}${counted}. Write ${remedy}.`;
}

function* unfedProblems(claims: readonly Claim[], graph: Graph): Problems {
  for (const { name, datatype, optional } of graph.inputs) {
    if (optional) continue;
    const claim = claims.find((candidate) => candidate.name === name);
    const subject = `the graph needs the input ${quote(name)}`;
    if (!claim) {
      const fault = datatype ? "the configuration lacks. Add it." : `${UNSERVABLE}.`;
      yield { path: "input", message: `${subject}, which ${fault}` };
    } else if (claim.optional) {
      const message = `${subject}, and has no default for it. Remove 'optional', or give it an initializer.`;
      yield { path: `${claim.path}.optional`, message };
    }
  }
}

function namesOf(specs: readonly GraphTensorSpec[]): string {
  const names = specs.slice(0, NAMES_SHOWN).map(({ name }) => quote(name));
  return [...names, ...(specs.length > NAMES_SHOWN ? ["..."] : [])].join(", ") || "none";
}
