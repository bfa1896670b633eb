import { quote } from "../../base/status.ts";
import {
  type BatchInput,
  type BatchOutput,
  DataType,
  type ModelConfig,
  type ModelInput,
  ModelInput_Format,
  type ModelOutput,
} from "../../generated/model_config_pb.ts";
import { TENSORRT_PLATFORM } from "../backend-traits.ts";
import type { Problems } from "../problems.ts";

type Dims = readonly bigint[];

const LARGEST_COUNT = BigInt(Number.MAX_SAFE_INTEGER);

export function showDims(dims: Dims): string {
  return quote(`[${dims.join(",")}]`).slice(1, -1);
}

/** Whether `actual` is one of the shapes that `allowed`, with its -1s, stands for. */
export function fits(actual: Dims, allowed: Dims): boolean {
  return (
    actual.length === allowed.length && allowed.every((size, axis) => size === -1n || size === actual[axis])
  );
}

export function* tensorProblems(config: ModelConfig): Problems {
  const inputs = new Set<string>();
  for (const [index, input] of config.input.entries()) {
    const path = `input[${index}]`;
    const subject = `model input ${quote(input.name)}`;
    yield* specProblems(config, input, path, subject);
    if (input.format !== ModelInput_Format.NONE && input.dims.length !== 3) {
      yield { path: `${path}.format`, message: `${subject} is NHWC or NCHW, which require 3 dims` };
    }
    if (inputs.has(input.name)) yield { path: `${path}.name`, message: `${subject} is declared twice` };
    inputs.add(input.name);
  }
  for (const [index, output] of config.output.entries()) {
    yield* specProblems(config, output, `output[${index}]`, `model output ${quote(output.name)}`);
  }
  for (const [index, input] of config.batchInput.entries()) {
    const path = `batch_input[${index}]`;
    yield* sourceInputProblems(input, path, inputs);
    if (input.dataType !== DataType.TYPE_INT32 && input.dataType !== DataType.TYPE_FP32) {
      yield {
        path: `${path}.data_type`,
        message: "a batch input's data type must be TYPE_INT32 or TYPE_FP32",
      };
    }
  }
  const outputs = new Set(config.output.map(({ name }) => name));
  for (const [index, output] of config.batchOutput.entries()) {
    yield* sourceInputProblems(output, `batch_output[${index}]`, inputs);
    const targets = new Set<string>();
    for (const [place, name] of output.targetName.entries()) {
      const path = `batch_output[${index}].target_name[${place}]`;
      if (!outputs.has(name)) yield { path, message: `unknown target output name ${quote(name)}` };
      else if (targets.has(name)) yield { path, message: `target output ${quote(name)} is named twice` };
      targets.add(name);
    }
  }
}

function* sourceInputProblems(
  { sourceInput }: BatchInput | BatchOutput,
  parent: string,
  inputs: ReadonlySet<string>,
): Problems {
  const path = `${parent}.source_input`;
  const [name] = sourceInput;
  if (name === undefined || sourceInput.length > 1) {
    yield { path, message: `expects 1 source input, got ${sourceInput.length}` };
  } else if (!inputs.has(name)) yield { path, message: `unknown source input name ${quote(name)}` };
}

function* specProblems(
  config: ModelConfig,
  spec: ModelInput | ModelOutput,
  path: string,
  subject: string,
): Problems {
  const problem = (field: string, text: string) => ({
    path: `${path}.${field}`,
    message: `${subject} ${text}`,
  });
  if (spec.name === "") yield problem("name", "must specify 'name'");
  if (spec.dataType === DataType.TYPE_INVALID)
    yield problem("data_type", "must specify 'data_type', such as TYPE_FP32");
  const dimsFault =
    spec.dims.length === 0
      ? "must specify 'dims'. For a scalar, write dims: [1] and reshape { shape: [] }."
      : faultOfDims(spec.dims);
  if (dimsFault) yield problem("dims", dimsFault);
  else if (spec.reshape) {
    const fault = faultOfReshape(spec.dims, spec.reshape.shape, config.maxBatchSize);
    if (fault) yield problem("reshape", fault);
  }
  if (config.platform !== TENSORRT_PLATFORM) {
    if (spec.isShapeTensor) yield problem("is_shape_tensor", "is a shape tensor, which only TensorRT has");
    if (spec.isNonLinearFormatIo) {
      yield problem("is_non_linear_format_io", "has a non-linear format, which only TensorRT has");
    }
  }
}

function faultOfDims(dims: Dims): string | undefined {
  let count = 1n;
  for (const size of dims) {
    if (size === -1n) continue;
    if (size < 1n) return `has the size ${size}, but a dimension must be integer >= 1, or -1 for any size`;
    count *= size;
    if (count > LARGEST_COUNT) return `has more than ${LARGEST_COUNT} elements`;
  }
  return undefined;
}

function faultOfReshape(dims: Dims, shape: Dims, maxBatchSize: number): string | undefined {
  if (shape.length === 0 && maxBatchSize === 0) {
    return "cannot have empty reshape for non-batching model. Set 'max_batch_size', or remove 'reshape'.";
  }
  const fault = faultOfDims(shape);
  if (fault) return fault;
  const [before, after] = [fixedRuns(dims), fixedRuns(shape)];
  if (before.join() === after.join()) return undefined;
  const what = before.length === after.length ? "size" : "number of variable-size dimensions";
  return `has different ${what} for dims and reshape: ${showDims(dims)} and ${showDims(shape)}`;
}

/** The number of elements in each stretch between variable dimensions. A reshape must keep them all. */
function fixedRuns(dims: Dims): bigint[] {
  const runs: bigint[] = [];
  let count = 1n;
  for (const size of dims) {
    if (size === -1n) runs.push(count);
    count = size === -1n ? 1n : count * size;
  }
  return [...runs, count];
}
