import { CODES, StatusError } from "../base/status.ts";
import {
  type Parameters,
  type ParameterValue,
  SEQUENCE_END,
  SEQUENCE_START,
  type SequenceId,
} from "../contract/inference.ts";
import { isDatatype } from "../tensor/datatype.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { RecordedResponse, TrafficRecord } from "./record.ts";
import { isWellFormed } from "./well-formed.ts";

type Fields = Readonly<Record<string, unknown>>;

const INT = /^-?\d{1,20}$/;
const DOUBLE = /^(-?(\d+(\.\d+)?([eE][+-]?\d+)?|Infinity)|NaN)$/;

/** Throws for a field that is not as the format says: other programs write recordings too. */
export function decodeRecord(json: Fields, data: Buffer): TrafficRecord {
  const outputs = list(json, "outputs").map(
    (output) => [text(output, "name"), parametersOf(output)] as const,
  );
  const sequence = optional(json, "sequence");
  return {
    model: text(json, "model"),
    askedVersion: text(json, "asked_version"),
    answeredVersion: text(json, "answered_version"),
    protocol: text(json, "protocol"),
    streaming: flag(json, "streaming"),
    arrivedUs: whole(json, "arrived_us"),
    durationUs: whole(json, "duration_us"),
    request: {
      id: text(json, "id"),
      inputs: list(json, "inputs").map((input) => tensorOf(input, data)),
      outputs: outputs.map(([name]) => name),
      outputParameters: new Map(outputs.filter(([, parameters]) => parameters.size > 0)),
      parameters: parametersOf(json),
      priority: whole(json, "priority"),
      timeoutUs: whole(json, "timeout_us"),
      sequenceId: sequenceIdOf(json),
      flags:
        (flag(json, "sequence_start") ? SEQUENCE_START : 0) | (flag(json, "sequence_end") ? SEQUENCE_END : 0),
    },
    responses: list(json, "responses").map((response) => responseOf(response, data)),
    cancelled: flag(json, "cancelled"),
    sequence: sequence && { number: whole(sequence, "number"), step: whole(sequence, "step") },
  };
}

function responseOf(json: Fields, data: Buffer): RecordedResponse {
  const error = optional(json, "error");
  return {
    afterUs: whole(json, "after_us"),
    outputs: list(json, "outputs").map((output) => tensorOf(output, data)),
    parameters: parametersOf(json),
    error:
      error &&
      new StatusError(CODES.find((code) => code === error.code) ?? "UNKNOWN", text(error, "message")),
  };
}

function tensorOf(json: Fields, data: Buffer): Tensor {
  const { shape } = json;
  const datatype = text(json, "datatype");
  if (!isDatatype(datatype)) throw wrong("datatype");
  if (!Array.isArray(shape)) throw wrong("shape");
  const start = whole(json, "offset");
  const end = start + whole(json, "size");
  const tensor = { name: text(json, "name"), datatype, shape, data: data.subarray(start, end) };
  if (end > data.length || !isWellFormed(tensor)) throw wrong("size");
  return tensor;
}

function sequenceIdOf(json: Fields): SequenceId | undefined {
  const typed = optional(json, "sequence_id");
  const id = typed && typedValue(typed);
  if (typeof id === "number" || typeof id === "boolean") throw wrong("sequence_id");
  return id;
}

function parametersOf(json: Fields): Parameters {
  const entries = Object.entries(optional(json, "parameters") ?? {});
  return new Map(entries.map(([name, value]) => [name, typedValue(fields(value, "parameters"))]));
}

function typedValue(json: Fields): ParameterValue {
  if ("int" in json) return BigInt(numeral(json, "int", INT));
  if ("double" in json) return Number(numeral(json, "double", DOUBLE));
  return "bool" in json ? flag(json, "bool") : text(json, "string");
}

/** `Number` would take Python's "inf" for NaN, and "" for 0. */
function numeral(json: Fields, name: string, form: RegExp): string {
  const value = text(json, name);
  if (!form.test(value)) throw wrong(name);
  return value;
}

export function fields(value: unknown, name: string): Fields {
  if (typeof value !== "object" || value === null || Array.isArray(value)) throw wrong(name);
  return value as Fields;
}

function optional(json: Fields, name: string): Fields | undefined {
  return json[name] === undefined || json[name] === null ? undefined : fields(json[name], name);
}

function list(json: Fields, name: string): Fields[] {
  const value = json[name];
  if (!Array.isArray(value)) throw wrong(name);
  return value.map((item) => fields(item, name));
}

function text(json: Fields, name: string): string {
  const value = json[name];
  if (typeof value !== "string") throw wrong(name);
  return value;
}

function flag(json: Fields, name: string): boolean {
  const value = json[name];
  if (typeof value !== "boolean") throw wrong(name);
  return value;
}

function whole(json: Fields, name: string): number {
  const value = json[name];
  if (typeof value !== "number" || !Number.isInteger(value) || value < 0) throw wrong(name);
  return value;
}

function wrong(name: string): Error {
  return new Error(`'${name}' is missing or wrong`);
}
