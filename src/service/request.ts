import { invalid, quote } from "../base/status.ts";
import {
  type InferRequest,
  NO_PARAMETERS,
  type ParameterValue,
  SEQUENCE_END,
  SEQUENCE_START,
  type SequenceId,
} from "../contract/inference.ts";
import type { ClientRequest } from "./api.ts";

const NO_OUTPUTS: readonly string[] = [];
const RESERVED_PREFIX = "triton_";
/** The protocols read these themselves. */
const FOR_PROTOCOLS = ["binary_data_output", "triton_enable_empty_final_response"];
const RESERVED = [
  "sequence_id",
  "sequence_start",
  "sequence_end",
  "priority",
  "timeout",
  "headers",
  ...FOR_PROTOCOLS,
];

type Mutable<T> = { -readonly [Key in keyof T]: T[Key] };

/** A version is the client's text. -1 stands for the highest. */
export function versionOf(text: string): number {
  if (text === "") return -1;
  if (/^(\d{1,15}|-1)$/.test(text)) return Number(text);
  throw invalid(
    `failed to get model version from specified version string ${quote(text)}: it must be a whole number`,
  );
}

/** Takes the reserved parameters out into their fields, and adds the forwarded headers to the rest. */
export function toInferRequest({ id, inputs, outputs, parameters, forwarded }: ClientRequest): InferRequest {
  const request: Mutable<InferRequest> = {
    id,
    inputs,
    outputs: outputs.length === 0 ? NO_OUTPUTS : outputs.map(({ name }) => name),
    parameters: NO_PARAMETERS,
    priority: 0,
    timeoutUs: 0,
    sequenceId: undefined,
    flags: 0,
  };
  if (parameters.size === 0 && !forwarded?.length) return request;

  const custom = new Map<string, ParameterValue>();
  for (const [name, value] of parameters) {
    if (name === "sequence_id") request.sequenceId = sequenceIdOf(value);
    else if (name === "sequence_start") request.flags |= flag(name, value) ? SEQUENCE_START : 0;
    else if (name === "sequence_end") request.flags |= flag(name, value) ? SEQUENCE_END : 0;
    else if (name === "priority") request.priority = Number(unsigned(name, value));
    else if (name === "timeout") request.timeoutUs = Number(unsigned(name, value));
    else if (!FOR_PROTOCOLS.includes(name)) custom.set(unreserved(name, "parameter"), value);
  }
  for (const [name, value] of forwarded ?? []) custom.set(unreserved(name, "forwarded header"), value);
  if (custom.size > 0) request.parameters = custom;
  return request;
}

function unreserved(name: string, kind: string): string {
  if (!name.startsWith(RESERVED_PREFIX) && !RESERVED.includes(name)) return name;
  throw invalid(
    `the ${kind} ${quote(name)} is reserved for Triton usage, as are all parameter keys starting with ` +
      `'${RESERVED_PREFIX}'. Choose another name.`,
  );
}

/** 0 and "" both mean no sequence. */
function sequenceIdOf(value: ParameterValue): SequenceId | undefined {
  return (typeof value === "string" ? value : unsigned("sequence_id", value)) || undefined;
}

function unsigned(name: string, value: ParameterValue): bigint {
  if (typeof value === "bigint" && value >= 0n) return value;
  const orText = name === "sequence_id" ? ", or a string" : "";
  throw invalid(
    `invalid value type for '${name}' parameter: it must be a whole number that is not negative${orText}`,
  );
}

function flag(name: string, value: ParameterValue): boolean {
  if (typeof value === "boolean") return value;
  throw invalid(`invalid value type for '${name}' parameter: it must be true or false`);
}
