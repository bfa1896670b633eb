import {
  DataType,
  type ModelConfig,
  type ModelInput,
  type ModelOutput,
  type ModelSequenceBatching,
  type ModelSequenceBatching_Control,
} from "../generated/model_config_pb.ts";
import type { Shape } from "../tensor/tensor.ts";

/** A tensor that a configuration expects the model to have. */
export interface Claim {
  readonly name: string;
  /** Of the message that makes the claim, and of the name in it. */
  readonly path: string;
  readonly nameField: string;
  readonly dataType: DataType;
  /** As the model will see it, with the batch dimension. Undefined if any will do. */
  readonly shape: Shape | undefined;
  readonly optional: boolean;
}

export function claimedInputs(config: ModelConfig): Claim[] {
  const sequences = sequencesOf(config);
  return [
    ...config.input.map((input, index) => ({
      ...specClaim(config, input, `input[${index}]`),
      ...(input.allowRaggedBatch && { shape: [-1] }),
      optional: input.optional,
    })),
    ...config.batchInput.flatMap(({ targetName, dataType }, index) =>
      targetName.map((name) => claim(name, `batch_input[${index}]`, "target_name", dataType, undefined)),
    ),
    ...(sequences?.controlInput ?? []).flatMap(({ name, control }, index) => {
      const path = `sequence_batching.control_input[${index}]`;
      return control.map((kind) => claim(name, path, "name", controlType(kind), fullShape(config, [1n])));
    }),
    ...stateClaims(config, "input"),
  ];
}

export function claimedOutputs(config: ModelConfig): Claim[] {
  const scattered = new Set(config.batchOutput.flatMap(({ targetName }) => targetName));
  return [
    ...config.output.map((output, index) => ({
      ...specClaim(config, output, `output[${index}]`),
      ...(scattered.has(output.name) && { shape: undefined }),
    })),
    ...stateClaims(config, "output"),
  ];
}

function claim(name: string, path: string, nameField: string, dataType: DataType, shape?: Shape): Claim {
  return { name, path, nameField, dataType, shape, optional: false };
}

function specClaim(config: ModelConfig, spec: ModelInput | ModelOutput, path: string): Claim {
  return claim(spec.name, path, "name", spec.dataType, fullShape(config, spec.reshape?.shape ?? spec.dims));
}

function stateClaims(config: ModelConfig, side: "input" | "output"): Claim[] {
  return (sequencesOf(config)?.state ?? []).map((state, index) => {
    const path = `sequence_batching.state[${index}]`;
    return claim(state[`${side}Name`], path, `${side}_name`, state.dataType, fullShape(config, state.dims));
  });
}

function sequencesOf({ schedulingChoice }: ModelConfig): ModelSequenceBatching | undefined {
  return schedulingChoice.case === "sequenceBatching" ? schedulingChoice.value : undefined;
}

function controlType(control: ModelSequenceBatching_Control): DataType {
  if (control.int32FalseTrue.length > 0) return DataType.TYPE_INT32;
  if (control.fp32FalseTrue.length > 0) return DataType.TYPE_FP32;
  return control.boolFalseTrue.length > 0 ? DataType.TYPE_BOOL : control.dataType;
}

function fullShape({ maxBatchSize }: ModelConfig, dims: readonly bigint[]): Shape {
  return [...(maxBatchSize > 0 ? [-1] : []), ...dims.map(Number)];
}
