import { invalid, quote, type StatusError } from "../base/status.ts";
import type { ParameterValue } from "../contract/inference.ts";
import type { JsonObject, JsonValue } from "../tensor/json/reader.ts";

// Checks of the fields of a request's document. An absent field is undefined.

export function unparsable(field: string, wanted: string): StatusError {
  return invalid(`Unable to parse ${quote(field)}: it must be ${wanted}`);
}

export function asString(value: JsonValue | undefined, field: string): string {
  if (typeof value !== "string") throw unparsable(field, "a string");
  return value;
}

export function asBoolean(value: JsonValue | undefined, field: string): boolean {
  if (typeof value !== "boolean") throw unparsable(field, "true or false");
  return value;
}

export function asByteCount(value: JsonValue | undefined, field: string): number {
  if (typeof value === "bigint" && value >= 0 && value <= Number.MAX_SAFE_INTEGER) return Number(value);
  throw unparsable(field, `a whole number from 0 to ${Number.MAX_SAFE_INTEGER}`);
}

export function invalidParameter(name: string): string {
  return (
    `parameter ${quote(name)} has invalid type. It should be a number, a boolean or a string; ` +
    "send a list or an object as a string of JSON."
  );
}

const TENSOR_PARAMETER = /^(binary_data(_size)?|classification|shared_memory_(region|offset|byte_size))$/;

/** Clients of several servers attach notes of their own to tensors, which may hold anything. */
export function asTensorParameters(members: JsonObject): Map<string, ParameterValue> {
  for (const name of members.keys()) if (!TENSOR_PARAMETER.test(name)) members.delete(name);
  return asParameters(members);
}

/** A null stands for a parameter that is left out. */
export function asParameters(members: JsonObject): Map<string, ParameterValue> {
  for (const [name, value] of members) {
    if (value === null) members.delete(name);
    else if (typeof value === "object") throw invalid(invalidParameter(name));
  }
  return members as Map<string, ParameterValue>;
}
