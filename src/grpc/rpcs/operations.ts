import {
  type DescMessage,
  fromJson,
  type JsonValue,
  type MessageInitShape,
  type MessageShape,
} from "@bufbuild/protobuf";
import type { KeyUse } from "../../access/key-use.ts";
import { invalid, quote, StatusError } from "../../base/status.ts";
import type * as pb from "../../generated/grpc_service_pb.ts";
import type { ControlParameters, Service } from "../../service/api.ts";

// The operations whose messages need more than a line to translate.

/** The service's documents have the protocol's field names, which is what protobuf's JSON form has. */
export function fromDocument<Schema extends DescMessage>(
  schema: Schema,
  document: object,
): MessageShape<Schema> {
  // Through text, which drops the fields that are undefined.
  return fromJson(schema, JSON.parse(JSON.stringify(document)) as JsonValue, { ignoreUnknownFields: true });
}

export function requireNoRepository({ repositoryName }: { readonly repositoryName: string }): void {
  if (repositoryName === "") return;
  throw new StatusError("UNSUPPORTED", "'repository_name' specification is not supported. Leave it empty.");
}

export function controlParameters(
  request: pb.RepositoryModelLoadRequest | pb.RepositoryModelUnloadRequest,
  key: KeyUse | undefined,
): ControlParameters {
  requireNoRepository(request);
  const parameters: ControlParameters = new Map(
    Object.entries(request.parameters).map(([name, { parameterChoice }]) => {
      if (parameterChoice.case) return [name, parameterChoice.value];
      throw invalid(`the parameter ${quote(name)} has no value. Set one, or leave it out.`);
    }),
  );
  key?.permitControl(parameters);
  return parameters;
}

export function byteCount(value: bigint, field: string): number {
  if (value <= Number.MAX_SAFE_INTEGER) return Number(value);
  throw invalid(`${field} is ${value}, which no shared memory region can have.`);
}

export function traceSetting(
  { tracing }: Service,
  { modelName, settings }: pb.TraceSettingRequest,
): MessageInitShape<typeof pb.TraceSettingResponseSchema> {
  const changes = mapValues(settings, ({ value }) => (value.length > 0 ? value : null));
  const now = isEmpty(changes) ? tracing.get(modelName) : tracing.update(modelName, changes);
  return { settings: mapValues(now, (value) => ({ value: [value].flat() })) };
}

export function logSettings(
  { logging }: Service,
  { settings }: pb.LogSettingsRequest,
): MessageInitShape<typeof pb.LogSettingsResponseSchema> {
  const changes = mapValues(settings, ({ parameterChoice }) => parameterChoice.value ?? null);
  const now = isEmpty(changes) ? logging.get() : logging.update(changes);
  return { settings: mapValues(now, (value) => ({ parameterChoice: logSetting(value) })) };
}

function logSetting(
  value: boolean | number | string,
): pb.LogSettingsResponse_SettingValue["parameterChoice"] {
  if (typeof value === "boolean") return { case: "boolParam", value };
  return typeof value === "number" ? { case: "uint32Param", value } : { case: "stringParam", value };
}

function mapValues<From, To>(
  record: Readonly<Record<string, From>>,
  map: (value: From) => To,
): Record<string, To> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, map(value)]));
}

function isEmpty(record: object): boolean {
  return Object.keys(record).length === 0;
}
