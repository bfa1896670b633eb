import type { InferResponse, Parameters, ParameterValue } from "../../contract/inference.ts";
import type { DeliveredOutput, ModelIdentity } from "../../service/api.ts";
import type { Steps } from "../../tensor/json/steps.ts";
import { doubleToJson } from "../../tensor/json/write-number.ts";
import { writeElements } from "../../tensor/json/write-tensor.ts";
import { JsonWriter } from "../../tensor/json/writer.ts";
import { payloadOf, piecesOf } from "../../tensor/payload.ts";
import { elementCount } from "../../tensor/tensor.ts";
import { sendNegotiated } from "../transport/compression.ts";
import { type Exchange, JSON_TYPE } from "../transport/exchange.ts";
import type { AskedInference } from "./infer-request.ts";

export const JSON_LENGTH_HEADER = "Inference-Header-Content-Length";

/** A response, with all that its document names. */
export interface Answer {
  readonly id: string;
  readonly model: ModelIdentity;
  readonly response: InferResponse<DeliveredOutput>;
}

export function* sendInferResponse(
  exchange: Exchange,
  answer: Answer,
  binaryOutputs: AskedInference["binaryOutputs"],
): Steps<void> {
  const { outputs, parameters } = answer.response;
  const writer = new JsonWriter();
  let binary: Buffer[] | undefined;
  let text = `{${identity(answer)}`;
  if (parameters.size > 0) text += `,"parameters":{${members(parameters).join(",")}}`;
  text += ',"outputs":[';
  let separator = "";
  for (const output of outputs) {
    const { name, datatype, shape, data } = output;
    text += `${separator}{"name":${JSON.stringify(name)},"datatype":"${datatype}","shape":[${shape.join()}]`;
    separator = ",";
    if (output.region) {
      text += "}";
    } else if (typeof binaryOutputs === "boolean" ? binaryOutputs : binaryOutputs.has(name)) {
      text += `,"parameters":{"binary_data_size":${data.length}}}`;
      binary ??= [];
      for (const piece of piecesOf(data)) binary.push(piece);
    } else {
      writer.text(`${text},"data":[`);
      yield* writeElements(writer, output);
      text = "]}";
    }
  }
  writer.text(`${text}]}`);

  const json = writer.take();
  if (binary) {
    const headers = ["Content-Type", "application/octet-stream", JSON_LENGTH_HEADER, `${json.length}`];
    sendNegotiated(exchange, headers, payloadOf([...piecesOf(json), ...binary]));
  } else {
    exchange.releaseLease();
    sendNegotiated(exchange, ["Content-Type", JSON_TYPE], json);
  }
}

export function* sendGenerateResponse(exchange: Exchange, answer: Answer): Steps<void> {
  const writer = new JsonWriter();
  yield* writeGenerated(writer, answer);
  exchange.releaseLease();
  sendNegotiated(exchange, ["Content-Type", JSON_TYPE], writer.take());
}

/** One flat object. Where names clash, the identity comes before a parameter, and that before an output. */
export function* writeGenerated(writer: JsonWriter, answer: Answer): Steps<void> {
  const { outputs, parameters } = answer.response;
  let text = `{${identity(answer)}`;
  for (const [name, value] of parameters) if (!isIdentity(name, answer)) text += `,${member(name, value)}`;
  for (const output of outputs) {
    if (isIdentity(output.name, answer) || parameters.has(output.name)) continue;
    const lone = elementCount(output.shape) === 1;
    writer.text(`${text},${JSON.stringify(output.name)}:${lone ? "" : "["}`);
    yield* writeElements(writer, output);
    text = lone ? "" : "]";
  }
  writer.text(`${text}}`);
}

function identity({ id, model }: Answer): string {
  const source = `"model_name":${JSON.stringify(model.name)},"model_version":"${model.version}"`;
  return id === "" ? source : `"id":${JSON.stringify(id)},${source}`;
}

function isIdentity(name: string, { id }: Answer): boolean {
  return name === "model_name" || name === "model_version" || (name === "id" && id !== "");
}

function members(parameters: Parameters): string[] {
  return Array.from(parameters, ([name, value]) => member(name, value));
}

function member(name: string, value: ParameterValue): string {
  const key = JSON.stringify(name);
  if (typeof value === "string") return `${key}:${JSON.stringify(value)}`;
  return `${key}:${typeof value === "number" ? doubleToJson(value) : value}`;
}
