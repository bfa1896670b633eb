/** A JSON Schema. */
export type Schema = Readonly<Record<string, unknown>>;
export type Schemas = Readonly<Record<string, Schema>>;

/** Schemas by media type. */
export type Content = Schemas;

/** What the route table cannot tell about a route. */
export interface Description {
  readonly id: string;
  readonly summary: string;
  readonly details?: string;
  readonly request?: Content;
  /** Whether the body may be left out. */
  readonly optionalRequest?: boolean;
  /** Left out if a success has no body. */
  readonly answer?: Content;
  /** Beside the usual JSON. */
  readonly error?: Content;
  /** Of the request, each with its meaning. */
  readonly headers?: Schemas;
}

/** One part of the document. */
export interface Chapter {
  readonly tag: string;
  readonly about: string;
  /** Whether its routes may change in any release. */
  readonly internal?: boolean;
  readonly errorSchema: string;
  readonly schemas: Schemas;
  /** By method and path, as the route table writes them. */
  readonly routes: Readonly<Record<string, Description>>;
}

export const STRING: Schema = { type: "string" };
export const BOOLEAN: Schema = { type: "boolean" };
export const INTEGER: Schema = { type: "integer" };
export const COUNT: Schema = { type: "integer", minimum: 0 };
export const NUMBER: Schema = { type: "number" };
export const ANY_OBJECT: Schema = { type: "object" };
export const FILE: Schema = { type: "string", contentMediaType: "application/octet-stream" };

export const ref = (name: string): Schema => ({ $ref: `#/components/schemas/${name}` });
export const list = (items: Schema): Schema => ({ type: "array", items });
export const map = (values: Schema): Schema => ({ type: "object", additionalProperties: values });
export const either = (...choices: Schema[]): Schema => ({ anyOf: choices });
export const nullable = (schema: Schema): Schema => either(schema, { type: "null" });
export const oneOf = (...words: readonly string[]): Schema => ({ type: "string", enum: words });
export const noted = (schema: Schema, description: string): Schema => ({ ...schema, description });

export function object(required: Schemas, optional: Schemas = {}): Schema {
  return { type: "object", required: Object.keys(required), properties: { ...required, ...optional } };
}

/** The same schema under each name. */
export function each(names: readonly string[], schema: Schema): Schemas {
  return Object.fromEntries(names.map((name) => [name, schema]));
}

export const json = (schema: Schema): Content => ({ "application/json": schema });

export const form = (schema: Schema): Content => ({ "multipart/form-data": schema });

/** OpenAPI 3.1 has no word for the events of a stream, so an extension holds their schema. */
export function events(event: Schema): Content {
  const description = "Server-sent events. The data of each is JSON, as `x-event` describes it.";
  return { "text/event-stream": { ...STRING, description, "x-event": event } };
}
