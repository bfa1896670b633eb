/** Inference in HTTP's bodies, with binary tensors, from the client's side. */
import { quote } from "../base/status.ts";
import { finishSteps, type Steps } from "../base/steps.ts";
import { NO_PARAMETERS, type Parameters } from "../contract/inference.ts";
import { asParameters } from "../http/fields.ts";
import { BinaryData, readInput } from "../http/inference/infer-request.ts";
import { members } from "../http/inference/responses.ts";
import { isWellFormed } from "../recording/well-formed.ts";
import { JsonReader } from "../tensor/json/reader.ts";
import { piecesOf } from "../tensor/payload.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { VersionedResponse } from "./messages.ts";
import { sentParameters } from "./sent.ts";
import type { RemoteCall } from "./transport.ts";

export function encodeBody(call: RemoteCall): { body: Buffer; jsonBytes: number } {
  const { id, inputs, outputs } = call.request;
  const withFlag = (parameters: Parameters | undefined, flag: string): string =>
    `"parameters":{${members(new Map(parameters).set(flag, true)).join(",")}}`;
  const heads = inputs.map(({ name, datatype, shape, data }) => ({
    name,
    datatype,
    shape,
    parameters: { binary_data_size: data.length },
  }));
  const wanted = outputs.map(
    (name) => `{"name":${JSON.stringify(name)},${withFlag(call.outputParameters?.get(name), "binary_data")}}`,
  );
  const fields = [
    id !== "" && `"id":${JSON.stringify(id)}`,
    withFlag(sentParameters(call), "binary_data_output"),
    `"inputs":${JSON.stringify(heads)}`,
    wanted.length > 0 && `"outputs":[${wanted.join(",")}]`,
  ];
  const json = Buffer.from(`{${fields.filter(Boolean).join(",")}}`);
  return {
    body: Buffer.concat([json, ...inputs.flatMap(({ data }) => piecesOf(data))]),
    jsonBytes: json.length,
  };
}

/** Also from a server that knows no binary tensors, and answers in JSON. */
export function decodeBody(body: Buffer, jsonBytes: number): VersionedResponse {
  const steps = readResponse(new JsonReader(body.subarray(0, jsonBytes)), new BinaryData(body, jsonBytes));
  return finishSteps(steps);
}

export function* readResponse(reader: JsonReader, binary: BinaryData): Steps<VersionedResponse> {
  const allocator = { allocate: (_: string, bytes: number) => Buffer.allocUnsafeSlow(bytes) };
  const outputs: Tensor[] = [];
  let parameters = NO_PARAMETERS;
  let version = "";
  for (let key = reader.firstKey("the response"); key !== undefined; key = reader.nextKey()) {
    if (reader.takeNull()) continue;
    if (key === "outputs") {
      // An output is written as an input is.
      for (let more = reader.firstItem("'outputs'"); more; more = reader.nextItem()) {
        const { name, datatype, shape, data } = yield* readInput(reader, binary, allocator);
        const output = { name, datatype, shape, data };
        if (!isWellFormed(output)) throw new Error(`output ${quote(name)} does not fill its shape`);
        outputs.push(output);
      }
    } else if (key === "parameters") parameters = asParameters(reader.object("'parameters'"));
    else if (key === "model_version") version = String(reader.value());
    else reader.value();
  }
  reader.finish();
  return { outputs, parameters, version, error: undefined, lease: undefined };
}
