/** Inference in gRPC's messages, from the client's side. */
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import type { Outgoing } from "../api/calls.ts";
import { quote, StatusError } from "../base/status.ts";
import type { InferResponse, ParameterValue } from "../contract/inference.ts";
import {
  type InferParameter,
  ModelInferRequestSchema,
  type ModelInferResponse,
  ModelInferResponseSchema,
  ModelStreamInferResponseSchema,
} from "../generated/grpc_service_pb.ts";
import { ELEMENT_BYTES, isDatatype } from "../tensor/datatype.ts";
import { EMPTY, flatten } from "../tensor/payload.ts";
import { countStrings } from "../tensor/strings.ts";
import { elementCount, type Tensor } from "../tensor/tensor.ts";
import { sentParameters, sentVersion } from "./sent.ts";

const FINAL = "triton_final_response";

export function encodeRequest(call: Outgoing): Uint8Array {
  const { id, inputs, outputs } = call.request;
  const parameters = Array.from(sentParameters(call), ([name, value]) => [
    name,
    { parameterChoice: choiceOf(value) },
  ]);
  const message = create(ModelInferRequestSchema, {
    modelName: call.model,
    modelVersion: sentVersion(call),
    id,
    parameters: Object.fromEntries(parameters),
    inputs: inputs.map(({ name, datatype, shape }) => ({ name, datatype, shape: shape.map(BigInt) })),
    outputs: outputs.map((name) => ({ name })),
    rawInputContents: inputs.map(({ data }) => flatten(data)),
  });
  return toBinary(ModelInferRequestSchema, message);
}

function choiceOf(value: ParameterValue): InferParameter["parameterChoice"] {
  if (typeof value === "boolean") return { case: "boolParam", value };
  if (typeof value === "string") return { case: "stringParam", value };
  if (typeof value === "number") return { case: "doubleParam", value };
  return { case: value < 2n ** 63n ? "int64Param" : "uint64Param", value };
}

export function decodeResponse(bytes: Buffer): InferResponse {
  return responseOf(fromBinary(ModelInferResponseSchema, bytes));
}

/** Undefined for a message that only marks the end. An error in the message, which has no code, is thrown. */
export function decodeStreamResponse(bytes: Buffer): InferResponse | undefined {
  const { errorMessage, inferResponse } = fromBinary(ModelStreamInferResponseSchema, bytes);
  if (errorMessage) throw new StatusError("UNKNOWN", errorMessage);
  if (!inferResponse) return undefined;
  const response = responseOf(inferResponse);
  const isEmpty = response.outputs.length === 0 && response.parameters.size === 0;
  return isEmpty && inferResponse.parameters[FINAL]?.parameterChoice.value === true ? undefined : response;
}

function responseOf({ outputs, rawOutputContents, parameters }: ModelInferResponse): InferResponse {
  const tensors = outputs.map(({ name, datatype, shape }, index): Tensor => {
    if (!isDatatype(datatype)) throw new Error(`output ${quote(name)} has the datatype ${quote(datatype)}`);
    const raw = rawOutputContents[index] ?? EMPTY;
    const data = Buffer.from(raw.buffer, raw.byteOffset, raw.length);
    const tensor = { name, datatype, shape: shape.map(Number), data };
    const count = datatype === "BYTES" ? countStrings(data) : data.length / ELEMENT_BYTES[datatype];
    if (count !== elementCount(tensor.shape))
      throw new Error(`output ${quote(name)} does not fill its shape`);
    return tensor;
  });
  const values = new Map<string, ParameterValue>();
  for (const [name, { parameterChoice }] of Object.entries(parameters)) {
    if (name !== FINAL && parameterChoice.value !== undefined) values.set(name, parameterChoice.value);
  }
  return { outputs: tensors, parameters: values, error: undefined, lease: undefined };
}
