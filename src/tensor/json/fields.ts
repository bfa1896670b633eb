import { quote, StatusError } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import type { Payload } from "../payload.ts";
import { type JsonObject, JsonReader, type JsonValue } from "./reader.ts";
import { utf8Of } from "./text.ts";

/** A request that is refused for one of its fields. */
export class FieldError extends StatusError {
  readonly field: string;

  constructor(field: string, problem: string) {
    super("INVALID_ARG", `${quote(field)} ${problem}`);
    this.field = field;
  }
}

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

  has(field: string): boolean {
    return (this.#members.get(field) ?? undefined) !== undefined;
  }

  /** The fields of this object count as its parent's from now on. */
  hoist(field: string): void {
    const inner = this.object(field);
    for (const [name, value] of inner ? inner.#members : []) {
      if (this.has(name)) throw this.error(name, `is also in ${quote(field)}. Give it once.`);
      this.#members.set(name, value);
    }
  }

  take(field: string): Value | undefined {
    const value = this.#members.get(field);
    this.#members.delete(field);
    return value ?? undefined;
  }

  /** Leaves it to be taken. */
  copyOf(field: string): unknown {
    return plain(this.#members.get(field) ?? null);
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

  /** An object with fields of the client's choosing. */
  record(field: string): Record<string, unknown> | undefined {
    const fields = this.object(field);
    return fields && (plain(fields.#members) as Record<string, unknown>);
  }

  list<T>(field: string, read: (item: JsonValue, path: string) => T): T[] | undefined {
    const value = this.take(field);
    if (value !== undefined && !Array.isArray(value)) throw this.error(field, "must be a list");
    return value?.map((item, index) => read(item, this.pathOf(`${field}[${index}]`)));
  }

  /** At least one, for a model to read. */
  texts(field: string, most: number): string[] {
    if (typeof [this.#members.get(field)].flat(2)[0] === "bigint") {
      throw this.error(
        field,
        "must be text, not token ids. In LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False.",
      );
    }
    const texts = this.strings(field, most) ?? this.missing(field);
    if (texts.length === 0) throw this.error(field, "must have at least one string");
    return texts;
  }

  /** One string, or a list of them. */
  strings(field: string, most: number): string[] | undefined {
    const value = this.take(field);
    if (value === undefined) return undefined;
    const items = Array.isArray(value) ? value : [value];
    if (!items.every((item) => typeof item === "string")) {
      throw this.error(field, "must be a string or a list of strings");
    }
    if (items.length <= most) return items;
    throw this.error(field, `has ${items.length} strings, but may have ${most}`);
  }

  /** Refuses whatever has not been read, unless it asks for nothing. */
  finish(neutral: Neutral = {}): void {
    for (const [field, value] of this.#members) {
      const harmless = Object.hasOwn(neutral, field) ? neutral[field] : undefined;
      if (value === null || harmless?.includes(JSON.stringify(plain(value)))) continue;
      throw this.error(
        field,
        `is not supported. Leave it out${harmless ? `, or set it to ${harmless[0]}` : ""}.`,
      );
    }
  }
}

/** As `JSON.parse` would give it. */
export function plain(value: JsonValue): unknown {
  if (value instanceof Map) return Object.fromEntries(Array.from(value, ([key, item]) => [key, plain(item)]));
  if (Array.isArray(value)) return value.map(plain);
  return typeof value === "bigint" ? Number(value) : value;
}
