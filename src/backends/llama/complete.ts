import { create } from "@bufbuild/protobuf";
import { quote } from "../../base/status.ts";
import { LLAMA_PARAMETERS, OWN_PARAMETERS, settingNameOf } from "../../config/own-parameters.ts";
import { type Complain, complainTo, limitParameter, stringParameter } from "../../config/parameters.ts";
import type { Problem } from "../../config/problems.ts";
import { dataTypeNumber } from "../../config/tensor-specs.ts";
import { cloneConfig } from "../../config/written-zero.ts";
import {
  DataType,
  type ModelConfig,
  ModelInputSchema,
  ModelOutputSchema,
  ModelParameterSchema,
  ModelTransactionPolicySchema,
} from "../../generated/model_config_pb.ts";
import { INPUTS, type Limits, MAX_SEQUENCES, OUTPUTS } from "./plan.ts";

const MAX_TOKENS = 2 ** 24;
const SIDES = [
  ["input", INPUTS],
  ["output", OUTPUTS],
] as const;

/** A copy with the tensors that it leaves out. It streams unless it says otherwise. */
export function completed(given: ModelConfig): ModelConfig {
  const config = cloneConfig(given);
  config.modelTransactionPolicy ??= create(ModelTransactionPolicySchema, { decoupled: true });
  for (const [side, tensors] of SIDES) {
    for (const [name, datatype] of Object.entries(tensors)) {
      if (given[side].some((tensor) => tensor.name === name)) continue;
      const fields = { name, dataType: dataTypeNumber(datatype), dims: [1n] };
      if (side === "output") config.output.push(create(ModelOutputSchema, fields));
      else config.input.push(create(ModelInputSchema, { ...fields, optional: name !== "text_input" }));
    }
  }
  return config;
}

/** A copy with the limits of `--backend-config=llama,slots=4`, where it sets none of its own. */
export function withServerLimits(
  given: ModelConfig,
  settings: ReadonlyMap<string, string> = new Map(),
): ModelConfig {
  const config = cloneConfig(given);
  for (const key of LLAMA_PARAMETERS) {
    const stringValue = settings.get(settingNameOf(key));
    if (stringValue !== undefined) config.parameters[key] ??= create(ModelParameterSchema, { stringValue });
  }
  return config;
}

export function configProblems(config: ModelConfig): Problem[] {
  const problems: Problem[] = [];
  for (const [side, tensors] of SIDES) {
    const types = new Map(Object.entries(tensors).map(([name, type]) => [name, dataTypeNumber(type)]));
    for (const [index, { name, dataType, dims }] of config[side].entries()) {
      const path = `${side}[${index}]`;
      const type = types.get(name);
      if (type === undefined) {
        const known = [...types.keys()].map(quote).join(", ");
        problems.push({ path, message: `a GGUF model has no ${side} ${quote(name)}. It has ${known}.` });
      } else if (dataType !== type || !["1", "-1"].includes(dims.join())) {
        problems.push({ path, message: `${quote(name)} must be ${DataType[type]} with dims [1].` });
      }
    }
  }
  if (config.maxBatchSize > 1) {
    const message = `a GGUF model batches its requests by itself. Set this to 0 or 1, and see '${OWN_PARAMETERS.slots}'.`;
    problems.push({ path: "max_batch_size", message });
  }
  if (config.schedulingChoice.case === "sequenceBatching") {
    const message = "a GGUF model keeps no sequences: it finds earlier turns by their text. Remove this.";
    problems.push({ path: "sequence_batching", message });
  }
  limitsOf(config, complainTo(problems));
  return problems;
}

export function limitsOf(config: ModelConfig, complain: Complain = () => {}): Limits {
  const read = (key: string, least: number, most: number): number | undefined =>
    stringParameter(config, key) === undefined
      ? undefined
      : limitParameter(config, key, [least, least, most], complain);
  const contextLength = read(OWN_PARAMETERS.contextLength, 16, MAX_TOKENS);
  return {
    contextLength,
    kvCacheTokens: read(OWN_PARAMETERS.kvCacheTokens, contextLength || 16, MAX_TOKENS),
    slots: read(OWN_PARAMETERS.slots, 1, MAX_SEQUENCES),
    threads: read(OWN_PARAMETERS.threads, 1, 512),
    gpuLayers: read(OWN_PARAMETERS.gpuLayers, 0, 9999),
  };
}
