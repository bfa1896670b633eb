import { clone, create } from "@bufbuild/protobuf";
import { wireDatatype } from "../../api/convert.ts";
import type { InputSpecs, OutputSpec } from "../../api/model.ts";
import { quote } from "../../base/status.ts";
import type { Problem } from "../../config/problems.ts";
import { dataTypeNumber, isDecoupled } from "../../config/tensor-specs.ts";
import {
  DataType,
  type ModelConfig,
  ModelConfigSchema,
  ModelDynamicBatchingSchema,
  ModelInputSchema,
  ModelOutputSchema,
  ModelTransactionPolicySchema,
} from "../../generated/model_config_pb.ts";
import { showShape } from "../../tensor/tensor.ts";
import { type Claim, claimedInputs, claimedOutputs } from "../claims.ts";
import type { Declaration } from "./plan.ts";

/** A copy with what the model declares and the configuration leaves out. */
export function completed(given: ModelConfig, declared: Declaration): ModelConfig {
  const config = clone(ModelConfigSchema, given);
  if (config.maxBatchSize === 0) config.maxBatchSize = declared.maxBatchSize ?? 0;
  if ((declared.maxBatchSize ?? 0) > 1 && config.schedulingChoice.case === undefined) {
    config.schedulingChoice = { case: "dynamicBatching", value: create(ModelDynamicBatchingSchema) };
  }
  if (declared.streams) {
    config.modelTransactionPolicy ??= create(ModelTransactionPolicySchema, { decoupled: true });
  }
  for (const [name, spec] of unclaimed(declared.inputs, claimedInputs(given))) {
    config.input.push(
      create(ModelInputSchema, { ...tensorFields(name, spec), optional: spec.optional === true }),
    );
  }
  for (const [name, spec] of unclaimed(declared.outputs, claimedOutputs(given))) {
    config.output.push(create(ModelOutputSchema, tensorFields(name, spec)));
  }
  return config;
}

/** Where a configuration would break a promise that the model's types make. */
export function disagreements(config: ModelConfig, declared: Declaration): Problem[] {
  const inputs = claimedInputs(config);
  const problems = [
    // A sequence's controls also reach the model as `request.sequence`, so it need not declare them.
    ...inputs
      .filter(({ name, path }) => Object.hasOwn(declared.inputs, name) || !path.includes("control_input"))
      .flatMap((claim) => claimProblems(config, claim, declared.inputs, "input")),
    ...claimedOutputs(config).flatMap((claim) => claimProblems(config, claim, declared.outputs, "output")),
    ...unclaimed(declared.inputs, inputs)
      .filter(([, { optional }]) => !optional)
      .map(([name]) => ({
        path: "input",
        message: `defineModel declares the input ${quote(name)}, but config.pbtxt does not. Add it there.`,
      })),
  ];
  if (declared.streams && !isDecoupled(config)) {
    const message =
      "the model streams, so config.pbtxt needs 'model_transaction_policy { decoupled: true }'.";
    problems.push({ path: "model_transaction_policy", message });
  }
  if (declared.maxBatchSize !== undefined && declared.maxBatchSize > 0 !== config.maxBatchSize > 0) {
    const message =
      `max_batch_size is ${config.maxBatchSize}, but defineModel has a maxBatchSize of ` +
      `${declared.maxBatchSize}. They must agree on whether there is a batch dimension.`;
    problems.push({ path: "max_batch_size", message });
  }
  return problems;
}

function unclaimed(specs: InputSpecs, claims: readonly Claim[]): [string, InputSpecs[string]][] {
  return Object.entries(specs).filter(([name]) => !claims.some((claim) => claim.name === name));
}

function tensorFields(name: string, spec: OutputSpec): { name: string; dataType: DataType; dims: bigint[] } {
  return { name, dataType: dataTypeNumber(wireDatatype(spec.datatype)), dims: spec.dims.map(BigInt) };
}

function claimProblems(config: ModelConfig, claim: Claim, specs: InputSpecs, role: string): Problem[] {
  const { name, path, dataType, shape, optional } = claim;
  const differs = (there: string, here: string): Problem[] => [
    {
      path,
      message: `the ${role} ${quote(name)} is ${there} in config.pbtxt, but ${here} in defineModel. Change one of them.`,
    },
  ];
  const spec = Object.hasOwn(specs, name) ? specs[name] : undefined;
  if (!spec) return differs("listed", "not");
  if (dataType !== tensorFields(name, spec).dataType) return differs(DataType[dataType], spec.datatype);
  if (optional && !spec.optional) return differs("optional", "required");
  // A ragged input claims one dimension, which a batching model's other tensors never do.
  const dims = config.maxBatchSize > 0 ? shape?.slice(1) : shape;
  if (!dims?.length) return [];
  const fits =
    dims.length === spec.dims.length && spec.dims.every((size, at) => size === -1 || size === dims[at]);
  return fits ? [] : differs(showShape(dims), showShape(spec.dims));
}
