import type { Budget } from "./budget.ts";
import { canonical, childOf, isObject, type JsonObject, type Keyword, type Located } from "./document.ts";
import { FORMATS, UNENFORCED_FORMATS } from "./formats.ts";
import { nextDouble } from "./numbers.ts";

/** "number" stands for those that are not integers, and comes only with "integer". */
export const TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"] as const;
export type Type = (typeof TYPES)[number];

/** Schemas that must all hold. None means any value. */
export type Conjunction = readonly Located[];

/** A schema that a value must fail: `not`, or another branch of a `oneOf`. */
export interface Rival {
  readonly schema: Located;
  readonly keyword: Keyword;
}

export interface Range {
  min: number;
  max: number;
}

const isCount = (value: unknown): boolean => Number.isInteger(value) && (value as number) >= 0;
const isSchema = (value: unknown): boolean => isObject(value) || typeof value === "boolean";
const isString = (value: unknown): boolean => typeof value === "string";
const isBound = (value: unknown): boolean => Number.isFinite(value) || typeof value === "boolean";
const never = (): boolean => false;

/** The type that each keyword constrains, and which of its values can be enforced. */
const KEYWORDS = new Map<string, readonly [Type | undefined, (value: unknown) => boolean]>([
  ["type", [undefined, (value) => [value].flat().every((type) => TYPES.includes(type as Type))]],
  ["enum", [undefined, Array.isArray]],
  ["const", [undefined, (value) => value !== undefined]],
  ["properties", ["object", isObject]],
  ["required", ["object", (value) => Array.isArray(value) && value.every(isString)]],
  ["additionalProperties", ["object", isSchema]],
  ["propertyNames", ["object", isSchema]],
  ["minProperties", ["object", isCount]],
  ["maxProperties", ["object", isCount]],
  ["items", ["array", (value) => isSchema(value) || Array.isArray(value)]],
  ["prefixItems", ["array", Array.isArray]],
  ["additionalItems", ["array", isSchema]],
  ["minItems", ["array", isCount]],
  ["maxItems", ["array", isCount]],
  ["uniqueItems", ["array", (value) => value === false]],
  ["minLength", ["string", isCount]],
  ["maxLength", ["string", isCount]],
  ["pattern", ["string", isString]],
  ["format", ["string", (value) => typeof value === "string" && !UNENFORCED_FORMATS.has(value)]],
  ["minimum", ["integer", Number.isFinite]],
  ["maximum", ["integer", Number.isFinite]],
  ["exclusiveMinimum", ["integer", isBound]],
  ["exclusiveMaximum", ["integer", isBound]],
  ["multipleOf", ["integer", (value) => Number.isFinite(value) && (value as number) > 0]],
  ...["if", "$dynamicRef", "$recursiveRef"].map((name) => [name, [undefined, never]] as const),
  ...["contains", "unevaluatedItems"].map((name) => [name, ["array", never]] as const),
  ...[
    "patternProperties",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedProperties",
  ].map((name) => [name, ["object", never]] as const),
]);

export function constrains(schema: JsonObject): boolean {
  return Object.keys(schema).some((name) => KEYWORDS.has(name));
}

/** What several schemas ask of one value, with no choice or reference left at this level. */
export class Shape {
  readonly rivals: readonly Rival[];
  types: readonly Type[] = TYPES;
  /** The types that its keywords speak of. Undefined if `type` is given. */
  implied: Set<Type> | undefined = new Set();
  /** By canonical text. */
  values: Map<string, unknown> | undefined;
  readonly unenforced: { keyword: Keyword; type: Type | undefined; why: string }[] = [];
  /** One place for each keyword, for errors. */
  readonly places = new Map<string, Keyword>();

  readonly bounds: Range = { min: -Infinity, max: Infinity };
  readonly multiplesOf: number[] = [];
  readonly length: Range = { min: 0, max: Infinity };
  readonly patterns: { keyword: Keyword; source: string }[] = [];
  readonly itemCount: Range = { min: 0, max: Infinity };
  readonly propertyCount: Range = { min: 0, max: Infinity };
  readonly declared = new Set<string>();
  readonly required = new Set<string>();
  readonly names: Located[] = [];
  readonly #objects: { at: Located; properties: JsonObject; rest: Located[] }[] = [];
  readonly #arrays: { head: Located[]; rest: Located[] }[] = [];

  constructor(budget: Budget, parts: Conjunction, rivals: readonly Rival[]) {
    this.rivals = rivals;
    for (const part of parts) this.#read(budget, part);
    budget.spend(8 + parts.length * (4 + this.declared.size + this.required.size + (this.values?.size ?? 0)));
  }

  /** Whether answers get properties that are not named. A model that may invent them tends to. */
  get isOpen(): boolean {
    return !this.places.has("properties") || this.places.has("additionalProperties");
  }

  get tupleLength(): number {
    return Math.max(0, ...this.#arrays.map(({ head }) => head.length));
  }

  /** Without a name, any property that is not declared. */
  property(name?: string): Conjunction {
    return this.#objects.flatMap(({ at, properties, rest }) =>
      name !== undefined && Object.hasOwn(properties, name) ? [childOf(at, "properties", name)] : rest,
    );
  }

  item(index: number): Conjunction {
    return this.#arrays.flatMap(({ head, rest }) => head[index] ?? rest);
  }

  #read(budget: Budget, at: Located): void {
    const schema = at.schema as JsonObject;
    const usable = new Map<string, unknown>();
    for (const [name, value] of Object.entries(schema)) {
      const known = KEYWORDS.get(name);
      if (!known || value === undefined) continue;
      const [type, isUsable] = known;
      if (type && (name !== "format" || FORMATS.has(value as string))) this.implied?.add(type);
      if (isUsable(value)) {
        usable.set(name, value);
        this.places.set(name, { at, name });
      } else {
        const unsupported = isUsable === never || name === "uniqueItems" || name === "format";
        const why = unsupported ? "it is not supported" : "its value is not valid";
        this.unenforced.push({ keyword: { at, name }, type, why });
      }
    }
    const number = (name: string): number | undefined => {
      const value = usable.get(name);
      return typeof value === "number" ? value : undefined;
    };
    const narrow = (range: Range, min = -Infinity, max = Infinity): void => {
      range.min = Math.max(range.min, min);
      range.max = Math.min(range.max, max);
    };
    const child = (name: string): Located[] => (usable.has(name) ? [childOf(at, name)] : []);

    if (usable.has("type")) {
      const types = [schema.type, schema.nullable === true ? "null" : []].flat();
      if (types.includes("number")) types.push("integer");
      this.types = this.types.filter((type) => types.includes(type));
      this.implied = undefined;
    }
    if (usable.has("enum")) this.#keepOnly(budget, schema.enum as unknown[]);
    if (usable.has("const")) this.#keepOnly(budget, [schema.const]);

    // In draft 4 and OpenAPI 3.0, exclusiveMinimum is a flag on minimum.
    const above = schema.exclusiveMinimum === true ? number("minimum") : number("exclusiveMinimum");
    const below = schema.exclusiveMaximum === true ? number("maximum") : number("exclusiveMaximum");
    narrow(this.bounds, number("minimum"), number("maximum"));
    if (above !== undefined) narrow(this.bounds, nextDouble(above, 1));
    if (below !== undefined) narrow(this.bounds, -Infinity, nextDouble(below, -1));
    if (schema.format === "int32") narrow(this.bounds, -(2 ** 31), 2 ** 31 - 1);
    if (usable.has("multipleOf")) this.multiplesOf.push(schema.multipleOf as number);

    narrow(this.length, number("minLength"), number("maxLength"));
    const format = FORMATS.get(schema.format as string);
    if (format) this.patterns.push({ keyword: { at, name: "format" }, source: `^(${format})$` });
    if (usable.has("pattern"))
      this.patterns.push({ keyword: { at, name: "pattern" }, source: schema.pattern as string });

    narrow(this.itemCount, number("minItems"), number("maxItems"));
    // Before 2020, a list in `items` was the tuple.
    const [head, rest] = Array.isArray(schema.items)
      ? ["items", "additionalItems"]
      : ["prefixItems", "items"];
    const tuple = (usable.get(head) ?? []) as unknown[];
    this.#arrays.push({ head: tuple.map((_, i) => childOf(at, head, i)), rest: child(rest) });

    narrow(this.propertyCount, number("minProperties"), number("maxProperties"));
    const properties = (usable.get("properties") ?? {}) as JsonObject;
    for (const name of Object.keys(properties)) this.declared.add(name);
    for (const name of (usable.get("required") ?? []) as string[]) this.required.add(name);
    this.names.push(...child("propertyNames"));
    // A name that matches a pattern is not additional, so without the patterns nothing is known of the rest.
    this.#objects.push({
      at,
      properties,
      rest: schema.patternProperties ? [] : child("additionalProperties"),
    });
  }

  #keepOnly(budget: Budget, values: readonly unknown[]): void {
    const entries = values.map((value) => [canonical(value), value] as const);
    for (const [text] of entries) budget.spend(0.5 + text.length / 8);
    this.values = new Map(entries.filter(([text]) => this.values?.has(text) ?? true));
  }
}
