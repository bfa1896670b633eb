import {
  type DescField,
  type DescMessage,
  fromJson,
  type JsonObject,
  type JsonValue,
  ScalarType,
} from "@bufbuild/protobuf";
import { isReflectMessage, type ReflectMessage, reflect } from "@bufbuild/protobuf/reflect";
import { invalid, messageOf, quote } from "../base/status.ts";
import { type ModelConfig, ModelConfigSchema } from "../generated/model_config_pb.ts";
import { fieldPath, keyPath } from "./paths.ts";
import { suggestField, suggestValue } from "./suggest.ts";
import { forbidsBatching, noteMaxBatchSize } from "./written-zero.ts";

/** Above the limit of config.pbtxt, since this form spells out every default. */
export const MAX_JSON_CHARACTERS = 8 * 1024 * 1024;

const LONGEST_REASON = 400;

/** The form of `/v2/models/NAME/config`: defaults are present, and 64-bit integers are exact bare numbers. */
export function configToJson(config: ModelConfig): string {
  return writeMessage(reflect(ModelConfigSchema, config));
}

/** For a configuration that is yet to be completed: a `max_batch_size` that was left out stays out. */
export function givenConfigToJson(config: ModelConfig, changes: Partial<ModelConfig> = {}): string {
  const isLeftOut = config.maxBatchSize === 0 && !forbidsBatching(config);
  return writeMessage(
    reflect(ModelConfigSchema, { ...config, ...changes }),
    isLeftOut ? "max_batch_size" : undefined,
  );
}

function writeMessage(message: ReflectMessage, omitted?: string): string {
  const members = message.fields
    .filter(({ name }) => name !== omitted)
    .filter((field) => message.isSet(field) || !(field.oneof || field.fieldKind === "message"))
    .map((field) => `"${field.name}":${writeField(message, field)}`);
  return `{${members.join(",")}}`;
}

function writeField(message: ReflectMessage, field: DescField): string {
  if (field.fieldKind === "list") {
    return `[${Array.from(message.get(field), (item) => writeValue(field, item)).join(",")}]`;
  }
  if (field.fieldKind === "map") {
    const members = Array.from(
      message.get(field),
      ([key, value]) => `${JSON.stringify(String(key))}:${writeValue(field, value)}`,
    );
    return `{${members.join(",")}}`;
  }
  return writeValue(field, message.get(field));
}

function writeValue(field: DescField, value: unknown): string {
  if (isReflectMessage(value)) return writeMessage(value);
  if (typeof value === "bigint") return String(value);
  if (typeof value !== "number") return JSON.stringify(value);
  if (field.enum) return JSON.stringify(field.enum.value[value]?.name ?? value);
  if (!Number.isFinite(value)) return `"${value}"`;
  return String(field.scalar === ScalarType.FLOAT ? shortestFloat(value) : value);
}

/** 0.1 rather than 0.10000000149011612. */
function shortestFloat(value: number): number {
  for (let digits = 1; ; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === Math.fround(value)) return short;
  }
}

/** Reads the form of `configToJson`, and protobuf's own JSON form. */
export function configFromJson(text: string): ModelConfig {
  try {
    const json = tidyMessage(ModelConfigSchema, parseExactly(text), "") as JsonObject;
    const config = fromJson(ModelConfigSchema, json);
    if ((json.max_batch_size ?? json.maxBatchSize ?? null) !== null) noteMaxBatchSize(config);
    return config;
  } catch (thrown) {
    throw invalid(`invalid model configuration in JSON: ${messageOf(thrown).slice(0, LONGEST_REASON)}`);
  }
}

/** Integers that a double would round come back as strings. */
function parseExactly(text: string): JsonValue {
  if (text.length > MAX_JSON_CHARACTERS) {
    throw invalid(`it has ${text.length} characters, and the limit is ${MAX_JSON_CHARACTERS}`);
  }
  const json = text.replace(/^\ufeff/, "");
  // Parsed as given first, so that a mistake is reported at its true place and every string is known to end.
  const rounded: JsonValue = JSON.parse(json);
  if (!/\d{16}/.test(json)) return rounded;
  let inString = false;
  const exact = json.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') inString = !inString;
    return !inString && /^-?\d{16,}$/.test(token) ? `"${token}"` : token;
  });
  return JSON.parse(exact);
}

/** Allows what Triton's reader allows beyond the standard, and names the place of a mistake. */
function tidyMessage(type: DescMessage, json: JsonValue, path: string): JsonValue {
  return mapMembers(json, path, (name, value) => {
    const field = type.fields.find((known) => known.name === name || known.jsonName === name);
    if (!field)
      throw invalid(`unknown field ${quote(name)}${path && ` in ${path}`}; ${suggestField(name, type)}`);
    return value === null ? null : tidyField(field, value, fieldPath(path, field.name));
  });
}

function tidyField(field: DescField, json: JsonValue, path: string): JsonValue {
  if (field.fieldKind === "map") {
    return mapMembers(json, path, (key, value) => tidyValue(field, value, keyPath(path, key)));
  }
  if (field.fieldKind !== "list") return tidyValue(field, json, path);
  const items = Array.isArray(json) ? json : [json];
  return items.map((item, index) => tidyValue(field, item, `${path}[${index}]`));
}

function tidyValue(field: DescField, json: JsonValue, path: string): JsonValue {
  if (field.message) return tidyMessage(field.message, json, path);
  if (field.enum) {
    const written = typeof json === "object" ? "" : String(json);
    const value = field.enum.values.find(
      ({ name, number }) => name === written.toUpperCase() || String(number) === written,
    );
    if (!value) throw invalid(`${path} cannot be ${quote(written)}; ${suggestValue(written, field.enum)}`);
    return value.name;
  }
  if (field.scalar === ScalarType.BOOL && (json === "true" || json === "false")) return json === "true";
  const isNumber = typeof json === "number" || (typeof json === "string" && /^-?\d+$/.test(json));
  return field.scalar === ScalarType.FLOAT && isNumber ? Math.fround(Number(json)) : json;
}

function mapMembers(
  json: JsonValue,
  path: string,
  change: (name: string, value: JsonValue) => JsonValue,
): JsonValue {
  if (typeof json !== "object" || json === null || Array.isArray(json)) {
    throw invalid(`${path || "the configuration"} must be an object`);
  }
  return Object.fromEntries(Object.entries(json).map(([name, value]) => [name, change(name, value)]));
}
