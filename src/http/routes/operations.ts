import { allowedOf, type KeyUse } from "../../access/key-use.ts";
import { invalid, quote, StatusError } from "../../base/status.ts";
import type { ControlParameters, IndexEntry, RegionStatus, Service } from "../../service/api.ts";
import type { JsonObject, JsonValue } from "../../tensor/json/reader.ts";
import { asByteCount, asParameters, asString, unparsable } from "../fields.ts";
import type { PathParams } from "./route.ts";

// The operations whose documents need more than a line to translate.

export async function requireReady(service: Service, { name, version }: PathParams): Promise<void> {
  if (!(await service.isModelReady(name, version))) throw invalid("Model version not ready");
}

export async function repositoryIndex(
  service: Service,
  request: JsonObject,
  key: KeyUse | undefined,
): Promise<IndexEntry[]> {
  const ready = request.get("ready") ?? false;
  if (typeof ready !== "boolean")
    throw invalid("Invalid value for 'ready': expected a boolean, true or false");
  return allowedOf(key, await service.repositoryIndex(ready));
}

export function loadModel(
  service: Service,
  params: PathParams,
  request: JsonObject,
  key: KeyUse | undefined,
): Promise<void> {
  return service.loadModel(params.name, controlParameters(params, request, key));
}

export function unloadModel(
  service: Service,
  params: PathParams,
  request: JsonObject,
  key: KeyUse | undefined,
): Promise<void> {
  return service.unloadModel(params.name, controlParameters(params, request, key));
}

function controlParameters(
  { repository }: PathParams,
  request: JsonObject,
  key: KeyUse | undefined,
): ControlParameters {
  if (repository !== "") {
    throw new StatusError("UNSUPPORTED", "'repository_name' specification is not supported. Leave it out.");
  }
  const given = request.get("parameters") ?? new Map();
  if (!(given instanceof Map)) throw unparsable("parameters", "an object");
  key?.permitControl(given);
  return new Map(
    Array.from(asParameters(given), ([name, value]) => [
      name,
      name.startsWith("file:") ? fromBase64(asString(value, name), name) : value,
    ]),
  );
}

/** Node's decoder skips what it does not know, which would load a damaged file without a word. */
function fromBase64(text: string, name: string): Buffer {
  if (/[^\w+/=\s-]|=\s*[^=\s]/.test(text)) throw invalid(`the content of ${quote(name)} is not base64`);
  return Buffer.from(text, "base64");
}

export function regionOf(name: string, request: JsonObject): RegionStatus {
  return {
    name,
    key: asString(request.get("key"), "key"),
    offset: asByteCount(request.get("offset") ?? 0n, "offset"),
    byte_size: asByteCount(request.get("byte_size"), "byte_size"),
  };
}

/** As `JSON.parse` would give them. */
export function settingsOf(request: JsonObject): Record<string, unknown> {
  return Object.fromEntries(Array.from(request, ([name, value]) => [name, plain(value)]));
}

function plain(value: JsonValue): unknown {
  if (value instanceof Map) return settingsOf(value);
  if (Array.isArray(value)) return value.map(plain);
  return typeof value === "bigint" ? Number(value) : value;
}
