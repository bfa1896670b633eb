/** Requests, responses and errors as frames, and back. */
import { CODES, type Code, StatusError } from "../base/status.ts";
import {
  errorResponse,
  type InferRequest,
  type InferResponse,
  NO_PARAMETERS,
  type Parameters,
  type ParameterValue,
  type SequenceId,
} from "../contract/inference.ts";
import { Flag, type Frame, Kind, NONE, ProtocolError, type ReceivedFrame } from "./frame.ts";

/** JSON alone would round large integers, confuse 1 with 1.0, and lose NaN. */
type WireValue = boolean | string | { readonly integer: string } | { readonly double: string };
type WireParameters = readonly (readonly [string, WireValue])[];

export interface WireError {
  readonly code: Code;
  readonly message: string;
}

/** What a worker that runs in steps is told of the queue that a call comes from. */
export interface QueueState {
  /** When the call joined it, on the wall clock, which both processes have. */
  readonly sinceMs: number;
  readonly hasMore: boolean;
}

export interface RequestMetadata {
  readonly queue?: QueueState | undefined;
  readonly id?: string | undefined;
  readonly parameters?: WireParameters | undefined;
  readonly sequence?: WireValue | undefined;
  readonly flags?: number | undefined;
  readonly timeoutUs?: number | undefined;
  readonly traceContext?: string | undefined;
  readonly keyName?: string | undefined;
  /** The callee of a worker's request. */
  readonly model?: string;
  readonly version?: number;
}

interface ResponseMetadata {
  readonly error?: WireError;
  readonly parameters?: WireParameters;
}

export function requestFrame(
  id: number,
  flags: number,
  request: InferRequest,
  traceContext?: string,
  queue?: QueueState,
  keyName?: string,
): Frame {
  const plain =
    traceContext === undefined &&
    queue === undefined &&
    keyName === undefined &&
    request.id === "" &&
    request.parameters.size === 0 &&
    request.sequenceId === undefined &&
    request.flags === 0 &&
    request.timeoutUs === 0;
  const metadata: RequestMetadata | undefined = plain
    ? undefined
    : {
        id: request.id,
        parameters: encodeParameters(request.parameters),
        sequence: request.sequenceId === undefined ? undefined : encodeValue(request.sequenceId),
        flags: request.flags,
        timeoutUs: request.timeoutUs,
        traceContext,
        queue,
        keyName,
      };
  return { kind: Kind.REQUEST, flags, id, metadata, tensors: request.inputs, outputs: request.outputs };
}

export function requestOf(frame: ReceivedFrame): InferRequest {
  const metadata = frame.metadata as RequestMetadata | undefined;
  const sequence =
    metadata?.sequence === undefined ? undefined : (decodeValue(metadata.sequence) as SequenceId);
  return {
    id: metadata?.id ?? "",
    inputs: frame.tensors,
    outputs: frame.outputs,
    parameters: decodeParameters(metadata?.parameters),
    priority: 0,
    timeoutUs: metadata?.timeoutUs ?? 0,
    sequenceId: sequence || undefined, // 0 and "" both mean no sequence.
    flags: metadata?.flags ?? 0,
  };
}

export function responseFrame(id: number, response: InferResponse | undefined, final: boolean): Frame {
  let metadata: ResponseMetadata | undefined;
  if (response?.parameters.size) metadata = { parameters: encodeParameters(response.parameters) };
  if (response?.error) metadata = { ...metadata, error: encodeError(response.error) };
  const flags = (final ? Flag.LAST : 0) | (response ? 0 : Flag.EMPTY);
  return { kind: Kind.RESPONSE, flags, id, metadata, tensors: response?.outputs ?? NONE, outputs: NONE };
}

/** The response takes over the frame's lease. */
export function responseOf(frame: ReceivedFrame): InferResponse | undefined {
  if (frame.flags & Flag.EMPTY) return undefined;
  const metadata = frame.metadata as ResponseMetadata | undefined;
  const parameters = decodeParameters(metadata?.parameters);
  if (metadata?.error)
    return { ...errorResponse(decodeError(metadata.error)), parameters, lease: frame.lease };
  return { outputs: frame.tensors, parameters, error: undefined, lease: frame.lease };
}

export function encodeError({ code, message }: StatusError): WireError {
  return { code, message };
}

export function decodeError({ code, message }: WireError): StatusError {
  return new StatusError(CODES.includes(code) ? code : "UNKNOWN", message);
}

function encodeParameters(parameters: Parameters): WireParameters {
  return Array.from(parameters, ([key, value]) => [key, encodeValue(value)]);
}

function decodeParameters(pairs: WireParameters | undefined): Parameters {
  if (!pairs?.length) return NO_PARAMETERS;
  try {
    return new Map(pairs.map(([key, value]) => [key, decodeValue(value)]));
  } catch {
    throw new ProtocolError("a frame's parameters are malformed");
  }
}

function encodeValue(value: ParameterValue): WireValue {
  if (typeof value === "bigint") return { integer: String(value) };
  return typeof value === "number" ? { double: String(value) } : value;
}

function decodeValue(value: WireValue): ParameterValue {
  if (typeof value !== "object") return value;
  return "integer" in value ? BigInt(value.integer) : Number(value.double);
}
