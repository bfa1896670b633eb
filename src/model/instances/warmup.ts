import { randomFillSync } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { invalid, messageOf, quote } from "../../base/status.ts";
import { datatypeOf } from "../../config/tensor-specs.ts";
import { BLANK_REQUEST, type InferRequest } from "../../contract/inference.ts";
import type { ModelConfig, ModelWarmup_Input } from "../../generated/model_config_pb.ts";
import { type Datatype, ELEMENT_BYTES } from "../../tensor/datatype.ts";
import { countStrings } from "../../tensor/strings.ts";
import { elementCount, type Tensor } from "../../tensor/tensor.ts";
import { Signature } from "../signature.ts";

/** A batch that an instance runs `count` times before it serves. */
export interface WarmupSample {
  readonly name: string;
  readonly count: number;
  readonly requests: readonly InferRequest[];
}

const EMPTY_STRING_BYTES = 4;
const MAX_INPUT_BYTES = 2 ** 30;

export async function warmupSamples(config: ModelConfig, directory: string): Promise<WarmupSample[]> {
  const signature = new Signature(config);
  const samples: WarmupSample[] = [];
  for (const { name, batchSize, count, inputs: given } of config.modelWarmup) {
    if (batchSize === 0) continue;
    const inputs: Tensor[] = [];
    for (const [input, settings] of Object.entries(given)) {
      const datatype = datatypeOf(settings.dataType);
      const dims = settings.dims.map(Number);
      const data = await dataOf(settings, datatype, elementCount(dims), directory).catch((error: unknown) => {
        throw invalid(`input ${quote(input)} of warmup sample ${quote(name)}: ${messageOf(error)}`);
      });
      const shape = config.maxBatchSize > 0 ? [1, ...dims] : dims;
      inputs.push(signature.asModelSees({ name: input, datatype, shape, data }));
    }
    const request = { ...BLANK_REQUEST, inputs, outputs: signature.outputNames };
    samples.push({ name, count: Math.max(count, 1), requests: Array(batchSize).fill(request) });
  }
  return samples;
}

async function dataOf(
  { inputDataType: source }: ModelWarmup_Input,
  datatype: Datatype,
  count: number,
  directory: string,
): Promise<Buffer> {
  const bytes = count * (ELEMENT_BYTES[datatype] || EMPTY_STRING_BYTES);
  if (bytes > MAX_INPUT_BYTES) throw invalid(`it would take ${bytes} bytes. Give it smaller dims.`);
  if (source.case !== "inputDataFile") {
    const data = Buffer.alloc(bytes);
    // Random bytes would be neither well-formed strings nor booleans.
    const random = source.case === "randomData" && datatype !== "BYTES" && datatype !== "BOOL";
    return random ? randomFillSync(data) : data;
  }
  const data = await readFile(join(directory, "warmup", source.value));
  if (datatype === "BYTES") {
    if (countStrings(data) === count) return data;
    throw invalid(
      `${quote(source.value)} must hold ${count} strings, each after its length as 4 little-endian bytes`,
    );
  }
  if (data.length < bytes)
    throw invalid(`${quote(source.value)} has ${data.length} bytes, but its dims need ${bytes}`);
  return data.subarray(0, bytes);
}
