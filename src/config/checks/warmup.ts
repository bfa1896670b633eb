import { quote } from "../../base/status.ts";
import {
  DataType,
  type ModelConfig,
  type ModelInput,
  type ModelWarmup_Input,
} from "../../generated/model_config_pb.ts";
import { keyPath } from "../paths.ts";
import type { Problems } from "../problems.ts";
import { fits, showDims } from "./tensors.ts";

export function* warmupProblems(config: ModelConfig): Problems {
  const declared = new Map(config.input.map((input) => [input.name, input]));
  const required = [...declared.values()].filter((input) => !input.optional);
  const largestBatch = Math.max(1, config.maxBatchSize);
  for (const [index, sample] of config.modelWarmup.entries()) {
    if (sample.batchSize === 0) continue; // Such a sample is never run.
    const path = `model_warmup[${index}]`;
    const subject = `warmup sample ${quote(sample.name)}`;
    if (sample.batchSize > largestBatch) {
      yield { path: `${path}.batch_size`, message: `${subject} exceeds the largest batch, ${largestBatch}` };
    }
    const missing = required.find(({ name }) => !Object.hasOwn(sample.inputs, name));
    if (missing)
      yield { path: `${path}.inputs`, message: `${subject} lacks the input ${quote(missing.name)}` };
    for (const [name, input] of Object.entries(sample.inputs)) {
      const fault = faultOfInput(input, declared.get(name));
      if (fault) yield { path: keyPath(`${path}.inputs`, name), message: `an input of ${subject} ${fault}` };
    }
  }
}

/** An input that is not declared stands for a control or a state. */
function faultOfInput(input: ModelWarmup_Input, declared: ModelInput | undefined): string | undefined {
  if (input.dataType === DataType.TYPE_INVALID) return "must specify 'data_type'";
  if (!input.inputDataType.case) return "must specify 'zero_data', 'random_data' or 'input_data_file'";
  if (input.dims.some((size) => size < 0n)) return "must give a size for each variable-size dimension";
  if (!declared) return undefined;
  if (input.dataType !== declared.dataType) {
    return `is ${DataType[input.dataType]}, but the model takes ${DataType[declared.dataType]}`;
  }
  if (fits(input.dims, declared.dims)) return undefined;
  return `has dims ${showDims(input.dims)}, but the model takes ${showDims(declared.dims)}`;
}
