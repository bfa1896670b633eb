import type { Steps } from "../../base/steps.ts";
import type { InferResponse, Parameters, ParameterValue } from "../../contract/inference.ts";
import type { DeliveredOutput, ModelDescription } from "../../service/api.ts";
import { COMMA } from "../../tensor/json/characters.ts";
import { doubleToJson } from "../../tensor/json/write-number.ts";
import { writeElements } from "../../tensor/json/write-tensor.ts";
import { JsonWriter } from "../../tensor/json/writer.ts";
import { payloadOf, piecesOf } from "../../tensor/payload.ts";
import { elementCount } from "../../tensor/tensor.ts";
import { sendNegotiated } from "../transport/compression.ts";
import { type Exchange, JSON_TYPE } from "../transport/exchange.ts";
import type { Framing } from "./framing.ts";
import type { InferBody } from "./infer-request.ts";

export type DeliveredResponse = InferResponse<DeliveredOutput>;

export function* sendInferResponse(
  exchange: Exchange,
  id: string,
  response: DeliveredResponse,
  binaryOutputs: InferBody["binaryOutputs"],
  framing: Framing,
): Steps<void> {
  const { outputs, parameters } = response;
  const writer = new JsonWriter();
  let binary: Buffer[] | undefined;
  openDocument(writer, exchange, id);
  if (parameters.size > 0) writer.text(`,"parameters":{${members(parameters).join(",")}}`);
  writer.ascii(',"outputs":[');
  for (let index = 0; index < outputs.length; index++) {
    const output = outputs[index] as DeliveredOutput;
    if (index > 0) writer.byte(COMMA);
    openOutput(writer, output);
    if (output.inSharedMemory) {
      writer.ascii("}");
    } else if (typeof binaryOutputs === "boolean" ? binaryOutputs : binaryOutputs.has(output.name)) {
      writer.ascii(',"parameters":{"binary_data_size":');
      writer.integer(output.data.length);
      writer.ascii("}}");
      binary ??= [];
      for (const piece of piecesOf(output.data)) binary.push(piece);
    } else {
      writer.ascii(',"data":[');
      yield* writeElements(writer, output);
      writer.ascii("]}");
    }
  }
  writer.ascii("]}");

  const json = writer.take();
  if (binary) {
    sendNegotiated(exchange, framing.headers(json.length), payloadOf(piecesOf(json).concat(binary)));
  } else {
    exchange.releaseLease();
    sendNegotiated(exchange, ["Content-Type", JSON_TYPE], json);
  }
}

export function* sendGenerateResponse(
  exchange: Exchange,
  id: string,
  response: DeliveredResponse,
): Steps<void> {
  const writer = new JsonWriter();
  yield* writeGenerated(writer, exchange, id, response);
  exchange.releaseLease();
  sendNegotiated(exchange, ["Content-Type", JSON_TYPE], writer.take());
}

/** One flat object. Where names clash, the identity comes before a parameter, and that before an output. */
export function* writeGenerated(
  writer: JsonWriter,
  exchange: Exchange,
  id: string,
  response: DeliveredResponse,
): Steps<void> {
  const { outputs, parameters } = response;
  openDocument(writer, exchange, id);
  for (const [name, value] of parameters) if (!isIdentity(name, id)) writer.text(`,${member(name, value)}`);
  for (const output of outputs) {
    if (isIdentity(output.name, id) || parameters.has(output.name)) continue;
    const lone = elementCount(output.shape) === 1;
    writer.byte(COMMA);
    writer.string(output.name);
    writer.ascii(lone ? ":" : ":[");
    yield* writeElements(writer, output);
    if (!lone) writer.ascii("]");
  }
  writer.ascii("}");
}

function openDocument(writer: JsonWriter, { call }: Exchange, id: string): void {
  const model = call.model as ModelDescription;
  if (id !== "") {
    writer.ascii('{"id":');
    writer.string(id);
  }
  writer.ascii(id === "" ? '{"model_name":' : ',"model_name":');
  writer.string(model.name);
  writer.ascii(',"model_version":"');
  writer.integer(model.version);
  writer.ascii('"');
}

function openOutput(writer: JsonWriter, { name, datatype, shape }: DeliveredOutput): void {
  writer.ascii('{"name":');
  writer.string(name);
  writer.ascii(',"datatype":');
  writer.string(datatype);
  writer.ascii(',"shape":[');
  for (let axis = 0; axis < shape.length; axis++) {
    if (axis > 0) writer.byte(COMMA);
    writer.integer(shape[axis] as number);
  }
  writer.ascii("]");
}

function isIdentity(name: string, id: string): boolean {
  return name === "model_name" || name === "model_version" || (name === "id" && id !== "");
}

export function members(parameters: Parameters): string[] {
  return Array.from(parameters, ([name, value]) => member(name, value));
}

function member(name: string, value: ParameterValue): string {
  const key = JSON.stringify(name);
  if (typeof value === "string") return `${key}:${JSON.stringify(value)}`;
  return `${key}:${typeof value === "number" ? doubleToJson(value) : value}`;
}
