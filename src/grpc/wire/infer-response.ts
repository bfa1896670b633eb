import type { Parameters, ParameterValue } from "../../contract/inference.ts";
import type { Payload } from "../../tensor/payload.ts";
import type { Shape, Tensor } from "../../tensor/tensor.ts";
import { RpcError } from "../status.ts";
import * as tags from "./tags.ts";
import { fieldSize, int64Size, isBorrowed, stringSize, varintSize, Writer } from "./writer.ts";

/** The content of a ModelInferResponse. */
export interface Answer {
  readonly model: string;
  readonly version: string;
  readonly id: string;
  readonly parameters: Parameters;
  /** Each gets an entry in raw_output_contents: an empty one if it went to shared memory. */
  readonly outputs: readonly Tensor[];
}

const FINAL = "triton_final_response";
const FINAL_BYTES = fieldSize(entrySize(FINAL, true));
const MAX_INT64 = 2n ** 63n - 1n;
const MAX_PROTOBUF_BYTES = 2 ** 31 - 1;

/** A ModelInferResponse with its prefix. If it is a rope, it refers to the data of large outputs. */
export function encodeResponse(answer: Answer): Payload {
  const writer = writerFor(answerSize(answer), answer);
  writeAnswer(writer, answer);
  return writer.finish();
}

/** Likewise, a ModelStreamInferResponse. */
export function encodeStreamResponse(answer: Answer, final: boolean, errorMessage: string): Payload {
  const inner = answerSize(answer) + FINAL_BYTES;
  const writer = writerFor(textSize(errorMessage) + fieldSize(inner), answer);
  writeText(writer, tags.STREAM_ERROR, errorMessage);
  writer.open(tags.STREAM_RESPONSE, inner);
  writeAnswer(writer, answer);
  writeParameter(writer, FINAL, final); // Last, so it wins over a model's parameter of that name.
  return writer.finish();
}

function writerFor(messageBytes: number, answer: Answer): Writer {
  if (messageBytes > MAX_PROTOBUF_BYTES) {
    throw new RpcError(
      "RESOURCE_EXHAUSTED",
      `the response has ${messageBytes} bytes, and protobuf carries less than 2 GiB. ` +
        "Ask for fewer outputs or a smaller batch, or use shared memory.",
    );
  }
  let borrowedBytes = 0;
  for (const { data } of answer.outputs) if (isBorrowed(data)) borrowedBytes += data.length;
  return new Writer(messageBytes, borrowedBytes);
}

function answerSize({ model, version, id, parameters, outputs }: Answer): number {
  let size = textSize(model) + textSize(version) + textSize(id);
  if (parameters.size > 0) for (const [key, value] of parameters) size += fieldSize(entrySize(key, value));
  for (const output of outputs) size += fieldSize(outputSize(output)) + fieldSize(output.data.length);
  return size;
}

function writeAnswer(writer: Writer, { model, version, id, parameters, outputs }: Answer): void {
  writeText(writer, tags.MODEL_NAME, model);
  writeText(writer, tags.MODEL_VERSION, version);
  writeText(writer, tags.ID, id);
  if (parameters.size > 0) for (const [key, value] of parameters) writeParameter(writer, key, value);
  for (const output of outputs) {
    writer.open(tags.RESPONSE_OUTPUT, outputSize(output));
    writeText(writer, tags.TENSOR_NAME, output.name);
    writeText(writer, tags.TENSOR_DATATYPE, output.datatype);
    if (output.shape.length > 0) writer.open(tags.TENSOR_SHAPE, shapeSize(output.shape));
    for (const size of output.shape) writer.varint(size);
  }
  for (const output of outputs) writer.bytes(tags.RESPONSE_RAW, output.data);
}

/** An empty string is left out. */
function textSize(text: string): number {
  return text === "" ? 0 : stringSize(text);
}

function writeText(writer: Writer, tag: number, text: string): void {
  if (text !== "") writer.string(tag, text);
}

function outputSize({ name, datatype, shape }: Tensor): number {
  return textSize(name) + textSize(datatype) + (shape.length > 0 ? fieldSize(shapeSize(shape)) : 0);
}

function shapeSize(shape: Shape): number {
  let bytes = 0;
  for (const size of shape) bytes += varintSize(size);
  return bytes;
}

function entrySize(key: string, value: ParameterValue): number {
  return stringSize(key) + fieldSize(valueSize(value));
}

function valueSize(value: ParameterValue): number {
  if (typeof value === "string") return stringSize(value);
  if (typeof value === "bigint") return 1 + int64Size(value);
  return typeof value === "number" ? 1 + 8 : 1 + 1;
}

function writeParameter(writer: Writer, key: string, value: ParameterValue): void {
  writer.open(tags.PARAMETERS, entrySize(key, value));
  writer.string(tags.ENTRY_KEY, key);
  writer.open(tags.ENTRY_VALUE, valueSize(value));
  if (typeof value === "string") {
    writer.string(tags.STRING_PARAM, value);
  } else if (typeof value === "bigint") {
    writer.byte(value > MAX_INT64 ? tags.UINT64_PARAM : tags.INT64_PARAM);
    writer.int64(value);
  } else if (typeof value === "number") {
    writer.byte(tags.DOUBLE_PARAM);
    writer.double(value);
  } else {
    writer.byte(tags.BOOL_PARAM);
    writer.byte(value ? 1 : 0);
  }
}
