import { invalid, quote } from "../base/status.ts";
import type { Budget } from "./budget.ts";

export type JsonObject = Readonly<Record<string, unknown>>;

/** A schema and where it stands. */
export interface Located {
  readonly schema: unknown;
  readonly pointer: string;
  /** What `#` means here, unless it is this schema. */
  readonly resource?: Located;
}

export interface Keyword {
  readonly at: Located;
  readonly name: string;
}

const MAX_DEPTH = 200;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function refusal({ at, name }: Keyword, why: string): Error {
  return invalid(
    `the schema's '${name}' at ${quote(`${at.pointer}/${name}`)} cannot be enforced: ${why}. Change or remove it.`,
  );
}

export function childOf(parent: Located, ...path: (string | number)[]): Located {
  let { schema, pointer } = parent;
  let resource = parent.resource ?? parent;
  for (const key of path) {
    const isContainer = typeof schema === "object" && schema !== null;
    schema = isContainer && Object.hasOwn(schema as object, key) ? (schema as JsonObject)[key] : undefined;
    pointer += `/${String(key).replaceAll("~", "~0").replaceAll("/", "~1")}`;
    if (isObject(schema) && typeof schema.$id === "string" && /^[^#]/.test(schema.$id))
      resource = { schema, pointer };
  }
  return { schema, pointer, resource };
}

/** Undefined unless `ref` is a JSON pointer to something in this document. */
export function resolve(from: Located, ref: string): Located | undefined {
  if (ref !== "#" && !ref.startsWith("#/")) return undefined;
  let path: string[];
  try {
    path = decodeURIComponent(ref).split("/").slice(1);
  } catch {
    return undefined;
  }
  const keys = path.map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
  const target = childOf(from.resource ?? from, ...keys);
  return target.schema === undefined ? undefined : target;
}

/** Pays for reading the document, and lets what follows recurse over it. */
export function measure(budget: Budget, value: unknown, depth = 0): void {
  budget.spend(typeof value === "string" ? value.length / 64 : 0.25);
  if (typeof value !== "object" || value === null) return;
  if (depth > MAX_DEPTH) throw invalid(`the schema is nested more than ${MAX_DEPTH} deep. Flatten it.`);
  for (const [key, member] of Object.entries(value)) {
    budget.spend(key.length / 64);
    measure(budget, member, depth + 1);
  }
}

/** Equal JSON values have equal texts. */
export function canonical(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  if (!isObject(value)) return JSON.stringify(value);
  return `{${Object.keys(value)
    .sort()
    .map((key) => JSON.stringify(key) + canonical(value[key]))}}`;
}
