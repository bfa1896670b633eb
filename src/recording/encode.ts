import { type Parameters, type ParameterValue, SEQUENCE_END, SEQUENCE_START } from "../contract/inference.ts";
import { copyInto, type Payload } from "../tensor/payload.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { encodeFrame } from "./format.ts";
import type { TrafficRecord } from "./record.ts";

/** Each tensor starts at a multiple of this in its frame's data, so that arrays can be used in place. */
const ALIGNMENT = 8;

/** A frame that shares no memory with the record. */
export function encodeRecord(record: TrafficRecord): Buffer {
  const placed: [Payload, number][] = [];
  let dataBytes = 0;
  const place = ({ name, datatype, shape, data }: Tensor): object => {
    const offset = Math.ceil(dataBytes / ALIGNMENT) * ALIGNMENT;
    placed.push([data, offset]);
    dataBytes = offset + data.length;
    return { name, datatype, shape, offset, size: data.length };
  };
  const { request } = record;
  const json = {
    kind: "request",
    model: record.model,
    asked_version: record.askedVersion,
    answered_version: record.answeredVersion,
    protocol: record.protocol,
    streaming: record.streaming,
    arrived_us: Math.round(record.arrivedUs),
    duration_us: Math.round(record.durationUs),
    cancelled: record.cancelled,
    id: request.id,
    inputs: request.inputs.map(place),
    outputs: request.outputs.map((name) => ({
      name,
      parameters: encodeParameters(request.outputParameters.get(name)),
    })),
    parameters: encodeParameters(request.parameters),
    priority: request.priority,
    timeout_us: request.timeoutUs,
    sequence_id: request.sequenceId === undefined ? null : encodeValue(request.sequenceId),
    sequence_start: (request.flags & SEQUENCE_START) !== 0,
    sequence_end: (request.flags & SEQUENCE_END) !== 0,
    sequence: record.sequence ? { number: record.sequence.number, step: record.sequence.step } : null,
    responses: record.responses.map(({ afterUs, outputs, parameters, error }) => ({
      after_us: Math.round(afterUs),
      outputs: outputs.map(place),
      parameters: encodeParameters(parameters),
      error: error ? { code: error.code, message: error.message } : null,
    })),
  };
  return encodeFrame(json, dataBytes, (data) => {
    for (const [payload, offset] of placed) copyInto(payload, data, offset);
  });
}

function encodeParameters(parameters: Parameters | undefined): object {
  return Object.fromEntries([...(parameters ?? [])].map(([name, value]) => [name, encodeValue(value)]));
}

/** Numbers are text, since JSON has no NaN and many of its readers round large integers. */
function encodeValue(value: ParameterValue): object {
  if (typeof value === "bigint") return { int: String(value) };
  if (typeof value === "number") return { double: Object.is(value, -0) ? "-0" : String(value) };
  return typeof value === "string" ? { string: value } : { bool: value };
}
