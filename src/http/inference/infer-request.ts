import { invalid, quote, type StatusError } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { NO_PARAMETERS, type Parameters, type ParameterValue } from "../../contract/inference.ts";
import type { ClientInput, ClientOutput, ClientRequest } from "../../service/api.ts";
import { DATATYPES, type Datatype, ELEMENT_BYTES, isDatatype } from "../../tensor/datatype.ts";
import { type Extent, measure } from "../../tensor/json/measure.ts";
import { type Allocator, readTensorData, type TensorHead } from "../../tensor/json/read-tensor.ts";
import type { JsonReader } from "../../tensor/json/reader.ts";
import { EMPTY, type Payload, slice } from "../../tensor/payload.ts";
import { elementCount, MAX_RANK, type Shape, showShape } from "../../tensor/tensor.ts";
import { asBoolean, asByteCount, asParameters, asString, asTensorParameters, unparsable } from "../fields.ts";

/** The part of a request that its body holds. */
export type ParsedBody = Pick<ClientRequest, "id" | "inputs" | "outputs" | "parameters">;

export interface InferBody extends ParsedBody {
  /** The outputs to send as bytes after the JSON: all, none, or those named. */
  readonly binaryOutputs: boolean | ReadonlySet<string>;
}

const INT64_MAX = 2n ** 63n - 1n;

export const ALL_OUTPUTS: readonly ClientOutput[] = [];

export function* readInferRequest(
  reader: JsonReader,
  binary: BinaryData,
  allocator: Allocator,
): Steps<InferBody> {
  let id = "";
  let inputs: ClientInput[] | undefined;
  let outputs = ALL_OUTPUTS;
  let parameters: Map<string, ParameterValue> | undefined;
  for (let key = reader.firstKey("the request"); key !== undefined; key = reader.nextKey()) {
    if (reader.takeNull()) continue;
    if (key === "inputs") {
      inputs = [];
      for (let more = reader.firstItem("'inputs'"); more; more = reader.nextItem()) {
        inputs.push(yield* readInput(reader, binary, allocator));
      }
    } else if (key === "outputs") outputs = readOutputs(reader);
    else if (key === "parameters") parameters = asParameters(reader.object("'parameters'"));
    else if (key === "id") id = asString(reader.value(), "id");
    else reader.value();
  }
  reader.finish();
  if (!inputs) throw unparsable("inputs", "an array of tensors");
  binary.finish();

  const allBinary = asBoolean(parameters?.get("binary_data_output") ?? false, "binary_data_output");
  parameters?.delete("binary_data_output");
  // As in Triton, an output that is named goes by its own parameter alone.
  const binaryOutputs = outputs.length === 0 ? allBinary : binaryNames(outputs);
  return { id, inputs, outputs, parameters: parameters ?? NO_PARAMETERS, binaryOutputs };
}

function readOutputs(reader: JsonReader): ClientOutput[] {
  const outputs: ClientOutput[] = [];
  for (let more = reader.firstItem("'outputs'"); more; more = reader.nextItem()) {
    let name: string | undefined;
    let parameters: Parameters | undefined;
    for (let key = reader.firstKey("an output"); key !== undefined; key = reader.nextKey()) {
      if (reader.takeNull()) continue;
      if (key === "name") name = asString(reader.value(), "name");
      else if (key === "parameters") parameters = asTensorParameters(reader.object("'parameters'"));
      else reader.value();
    }
    if (name === undefined) throw unparsable("name", "given for every output");
    outputs.push({ name, parameters });
  }
  return outputs;
}

function binaryNames(outputs: readonly ClientOutput[]): ReadonlySet<string> | false {
  let names: Set<string> | undefined;
  for (const { name, parameters } of outputs) {
    if (!asBoolean(parameters?.get("binary_data") ?? false, "binary_data")) continue;
    if (parameters?.has("shared_memory_region")) {
      throw invalid(
        `Output can't set both 'shared_memory_region' and 'binary_data', but ${quote(name)} does`,
      );
    }
    names ??= new Set();
    names.add(name);
  }
  return names ?? false;
}

/** The bytes after the JSON, which the binary inputs share out in order. */
export class BinaryData {
  readonly #body: Payload;
  #at: number;

  constructor(body: Payload, start: number) {
    this.#body = body;
    this.#at = start;
  }

  take(input: string, bytes: number): Payload {
    const missing = this.#at + bytes - this.#body.length;
    if (missing > 0) {
      throw invalid(
        `unexpected size for input ${quote(input)}, expecting ${missing} additional bytes. ` +
          "Check its binary_data_size, and that Inference-Header-Content-Length is the length of the JSON.",
      );
    }
    this.#at += bytes;
    return slice(this.#body, this.#at - bytes, this.#at);
  }

  finish(): void {
    const left = this.#body.length - this.#at;
    if (left > 0) throw invalid(`unexpected additional input data: no binary_data_size covers ${left} bytes`);
  }
}

/** Data that comes after the name, datatype and shape is read in one pass; other data takes two. */
export function* readInput(reader: JsonReader, binary: BinaryData, allocator: Allocator): Steps<ClientInput> {
  let name: string | undefined;
  let datatype: string | undefined;
  let shape: Shape | undefined;
  let parameters: Parameters | undefined;
  let data: Payload | undefined;
  let passedOver: Extent | undefined;
  for (let key = reader.firstKey("an input"); key !== undefined; key = reader.nextKey()) {
    if (reader.takeNull()) continue;
    if (key === "name") name = once(key, name, asString(reader.value(), key));
    else if (key === "datatype") datatype = once(key, datatype, asString(reader.value(), key));
    else if (key === "shape") shape = once(key, shape, readShape(reader, name));
    else if (key === "parameters") parameters = asTensorParameters(reader.object("'parameters'"));
    else if (key !== "data") reader.value();
    else if (data || passedOver) throw givenTwice(key);
    else if (name === undefined || datatype === undefined || !shape) passedOver = yield* measure(reader);
    else data = yield* readTensorData(reader, headOf(name, datatype, shape), allocator);
  }

  const head = headOf(name, datatype, shape);
  if (passedOver) {
    const resumeAt = reader.at;
    data = yield* readTensorData(reader, head, allocator, passedOver);
    reader.at = resumeAt;
  }
  const binaryBytes = parameters?.get("binary_data_size");
  const shared = parameters?.has("shared_memory_region") ?? false;
  const sources = Number(data !== undefined) + Number(binaryBytes !== undefined) + Number(shared);
  if (sources !== 1) {
    throw invalid(
      "Input must set only one of the following fields: 'data', 'binary_data_size' in 'parameters', " +
        `'shared_memory_region' in 'parameters'. But ${quote(head.name)} sets ${sources || "none"} of them.`,
    );
  }
  if (binaryBytes !== undefined) data = binary.take(head.name, asByteCount(binaryBytes, "binary_data_size"));
  return {
    name: head.name,
    datatype: head.datatype,
    shape: head.shape,
    data: data ?? EMPTY,
    parameters: shared ? parameters : undefined,
  };
}

/** Data may have been read by the earlier value. */
function once<T>(key: string, earlier: T | undefined, value: T): T {
  if (earlier !== undefined) throw givenTwice(key);
  return value;
}

function givenTwice(key: string): StatusError {
  return unparsable(key, "given only once for an input");
}

function headOf(
  name: string | undefined,
  datatype: string | undefined,
  shape: Shape | undefined,
): TensorHead {
  if (name === undefined) throw unparsable("name", "given for every input");
  if (!shape) throw unparsable("shape", `given for input ${quote(name)}`);
  if (datatype === undefined) throw unparsable("datatype", `given for input ${quote(name)}`);
  if (!isDatatype(datatype)) {
    throw invalid(
      `invalid datatype ${quote(datatype)} for input ${quote(name)}. Use one of: ${DATATYPES.join(", ")}.`,
    );
  }
  checkSize(name, datatype, shape);
  return { name, datatype, shape };
}

function readShape(reader: JsonReader, input: string | undefined): Shape {
  const shape: number[] = [];
  for (let more = reader.firstItem("'shape'"); more; more = reader.nextItem()) {
    const start = reader.at;
    const size = reader.size() ?? hugeSize(reader, start, input);
    if (shape.push(size) > MAX_RANK) throw badShape(input);
  }
  return shape;
}

/** One that a double cannot hold exactly. `checkSize` refuses it, once the datatype is known. */
function hugeSize(reader: JsonReader, start: number, input: string | undefined): number {
  reader.at = start;
  const size = reader.value();
  if (typeof size === "bigint" && size > 0n) return Number(size);
  throw badShape(input, "attempt to access JSON non-unsigned-integer as unsigned-integer: ");
}

function checkSize(name: string, datatype: Datatype, shape: Shape): void {
  const count = elementCount(shape);
  if (count > 0 && count <= Number.MAX_SAFE_INTEGER) return;
  if (count > INT64_MAX) {
    throw invalid(
      `invalid shape for input ${quote(name)}: shape ${showShape(shape)} causes total element count to ` +
        `exceed maximum size of ${INT64_MAX}. Give the shape that the data has.`,
    );
  }
  if (datatype !== "BYTES" && count * ELEMENT_BYTES[datatype] > INT64_MAX) {
    throw invalid(
      `byte size overflow for input ${quote(name)}: shape ${showShape(shape)} of ${datatype} takes more ` +
        `than ${INT64_MAX} bytes. Give the shape that the data has.`,
    );
  }
  if (!shape.every(Number.isSafeInteger)) throw badShape(name);
}

function badShape(input: string | undefined, phrase = ""): StatusError {
  const owner = input === undefined ? "an input" : `input ${quote(input)}`;
  return invalid(
    `Unable to parse 'shape': ${phrase}the shape of ${owner} must be at most ${MAX_RANK} whole numbers, ` +
      `each from 0 to ${Number.MAX_SAFE_INTEGER}`,
  );
}
