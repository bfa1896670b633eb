/** Inference in gRPC's messages, from the client's side. */
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import type { Outgoing } from "../api/calls.ts";
import { quote, StatusError } from "../base/status.ts";
import { Pace } from "../base/steps.ts";
import {
  type InferResponse,
  NO_PARAMETERS,
  type Parameters,
  type ParameterValue,
} from "../contract/inference.ts";
import {
  type InferParameter,
  type InferTensorContents,
  InferTensorContentsSchema,
  ModelInferRequestSchema,
  type ModelInferResponse,
  ModelInferResponseSchema,
  ModelStreamInferResponseSchema,
} from "../generated/grpc_service_pb.ts";
import { readTypedContents, type TypedInput } from "../grpc/wire/typed-contents.ts";
import { isWellFormed } from "../recording/well-formed.ts";
import { isDatatype } from "../tensor/datatype.ts";
import { EMPTY, flatten, type Payload } from "../tensor/payload.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { sentParameters, sentVersion } from "./sent.ts";

export const FINAL = "triton_final_response";

export function encodeRequest(
  call: Outgoing,
  outputParameters?: ReadonlyMap<string, Parameters>,
): Uint8Array {
  const { id, inputs, outputs } = call.request;
  const message = create(ModelInferRequestSchema, {
    modelName: call.model,
    modelVersion: sentVersion(call),
    id,
    parameters: fieldsOf(sentParameters(call)),
    inputs: inputs.map(({ name, datatype, shape }) => ({ name, datatype, shape: shape.map(BigInt) })),
    outputs: outputs.map((name) => ({
      name,
      parameters: fieldsOf(outputParameters?.get(name) ?? NO_PARAMETERS),
    })),
    rawInputContents: inputs.map(({ data }) => flatten(data)),
  });
  return toBinary(ModelInferRequestSchema, message);
}

function fieldsOf(parameters: Parameters): Record<string, Pick<InferParameter, "parameterChoice">> {
  return Object.fromEntries(
    Array.from(parameters, ([name, value]) => [name, { parameterChoice: choiceOf(value) }]),
  );
}

function choiceOf(value: ParameterValue): InferParameter["parameterChoice"] {
  if (typeof value === "boolean") return { case: "boolParam", value };
  if (typeof value === "string") return { case: "stringParam", value };
  if (typeof value === "number") return { case: "doubleParam", value };
  return { case: value < 2n ** 63n ? "int64Param" : "uint64Param", value };
}

export interface VersionedResponse extends InferResponse {
  /** Of the model that answered. Empty if the server did not say. */
  readonly version: string;
}

export function decodeResponse(bytes: Buffer): VersionedResponse {
  return responseOf(fromBinary(ModelInferResponseSchema, bytes));
}

/** Undefined for a message that only marks the end. An error in the message, which has no code, is thrown. */
export function decodeStreamResponse(bytes: Buffer): VersionedResponse | undefined {
  const { errorMessage, inferResponse } = fromBinary(ModelStreamInferResponseSchema, bytes);
  if (errorMessage) throw new StatusError("UNKNOWN", errorMessage);
  if (!inferResponse) return undefined;
  const response = responseOf(inferResponse);
  const isEmpty = response.outputs.length === 0 && response.parameters.size === 0;
  return isEmpty && inferResponse.parameters[FINAL]?.parameterChoice.value === true ? undefined : response;
}

export function responseOf({
  outputs,
  rawOutputContents,
  parameters,
  modelVersion,
}: ModelInferResponse): VersionedResponse {
  const tensors = outputs.map(({ name, datatype, shape, contents }, index): Tensor => {
    if (!isDatatype(datatype)) throw new Error(`output ${quote(name)} has the datatype ${quote(datatype)}`);
    const head = { name, datatype, shape: shape.map(Number) };
    const raw = rawOutputContents[index];
    const tensor = { ...head, data: raw ? bufferOf(raw) : contents ? typedData(contents, head) : EMPTY };
    if (!isWellFormed(tensor)) throw new Error(`output ${quote(name)} does not fill its shape`);
    return tensor;
  });
  const values = new Map<string, ParameterValue>();
  for (const [name, { parameterChoice }] of Object.entries(parameters)) {
    if (name !== FINAL && parameterChoice.value !== undefined) values.set(name, parameterChoice.value);
  }
  return { outputs: tensors, parameters: values, error: undefined, lease: undefined, version: modelVersion };
}

function bufferOf(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Triton answers with raw contents, but the protocol lets a server choose. */
function typedData(contents: InferTensorContents, head: TypedInput): Payload {
  const steps = readTypedContents(
    [bufferOf(toBinary(InferTensorContentsSchema, contents))],
    head,
    () => {},
    new Pace(),
  );
  for (let step = steps.next(); ; step = steps.next()) if (step.done) return step.value;
}
