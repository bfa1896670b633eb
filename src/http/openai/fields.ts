import type { Steps } from "../../base/steps.ts";
import { type JsonObject, JsonReader, type JsonValue } from "../../tensor/json/reader.ts";
import { utf8Of } from "../../tensor/json/text.ts";
import type { Payload } from "../../tensor/payload.ts";
import { FieldError } from "./errors.ts";

type Value = NonNullable<JsonValue>;

/** By field: the values that ask for nothing, as JSON. */
export type Neutral = Readonly<Record<string, readonly string[]>>;

/** Hands out each field of an object once, so that what nobody has read can be refused. Null is absent. */
export class Fields {
  readonly #members: JsonObject;
  readonly #prefix: string;

  /** `path` is where the object is in the request. */
  constructor(value: JsonValue, path: string) {
    if (!(value instanceof Map)) throw new FieldError(path, "must be an object");
    this.#members = value;
    this.#prefix = path && `${path}.`;
  }

  static *of(body: Payload): Steps<Fields> {
    const reader = new JsonReader(yield* utf8Of(body));
    const members = reader.object("the request");
    reader.finish();
    return new Fields(members, "");
  }

  pathOf(field: string): string {
    return this.#prefix + field;
  }

  error(field: string, problem: string): FieldError {
    return new FieldError(this.pathOf(field), problem);
  }

  missing(field: string): never {
    throw this.error(field, "is required");
  }

  take(field: string): Value | undefined {
    const value = this.#members.get(field);
    this.#members.delete(field);
    return value ?? undefined;
  }

  string(field: string): string | undefined {
    const value = this.take(field);
    if (value === undefined || typeof value === "string") return value;
    throw this.error(field, "must be a string");
  }

  boolean(field: string): boolean | undefined {
    const value = this.take(field);
    if (value === undefined || typeof value === "boolean") return value;
    throw this.error(field, "must be true or false");
  }

  number(field: string, least: number, most: number): number | undefined {
    const given = this.take(field);
    const value = typeof given === "bigint" ? Number(given) : given;
    if (value === undefined || (typeof value === "number" && value >= least && value <= most)) return value;
    throw this.error(field, `must be a number from ${least} to ${most}`);
  }

  integer(field: string, least: bigint, most: bigint): bigint | undefined {
    const given = this.take(field);
    const value = Number.isSafeInteger(given) ? BigInt(given as number) : given;
    if (value === undefined || (typeof value === "bigint" && value >= least && value <= most)) return value;
    throw this.error(field, `must be a whole number from ${least} to ${most}`);
  }

  object(field: string): Fields | undefined {
    const value = this.take(field);
    return value === undefined ? undefined : new Fields(value, this.pathOf(field));
  }

  /** One string, or a list of them. */
  strings(field: string, most: number): string[] | undefined {
    const value = this.take(field);
    if (value === undefined) return undefined;
    const items = Array.isArray(value) ? value : [value];
    if (!items.every((item) => typeof item === "string")) {
      throw this.error(field, "must be a string or a list of strings. Send text, not token ids.");
    }
    if (items.length <= most) return items;
    throw this.error(field, `has ${items.length} strings, but may have ${most}`);
  }

  /** Refuses whatever has not been read, unless it asks for nothing. */
  finish(neutral: Neutral = {}): void {
    for (const [field, value] of this.#members) {
      const harmless = Object.hasOwn(neutral, field) ? neutral[field] : undefined;
      if (value === null || harmless?.includes(asJson(value))) continue;
      throw this.error(
        field,
        `is not supported. Leave it out${harmless ? `, or set it to ${harmless[0]}` : ""}.`,
      );
    }
  }
}

function asJson(value: Value): string {
  return JSON.stringify(value, (_, part: unknown) => {
    if (part instanceof Map) return Object.fromEntries(part);
    return typeof part === "bigint" ? Number(part) : part;
  });
}
