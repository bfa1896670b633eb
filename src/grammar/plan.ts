import type { Judge } from "./judge.ts";
import type { Conjunction, Range, Shape, Type } from "./shape.ts";
import type { Shapes } from "./shapes.ts";

export interface Member {
  readonly name: string;
  readonly required: boolean;
}

/** What answers to a shape will be. It may be less than the shape allows, and is never more. */
export interface Plan {
  readonly shape: Shape;
  /** From `enum` and `const`. If there are such keywords, `types` is empty. */
  readonly values: readonly unknown[];
  readonly types: readonly Type[];
  /** An object's named properties, in the order of writing. */
  readonly members: readonly Member[];
  /** The value of the other properties, which come last. */
  readonly extra: Conjunction | undefined;
  readonly extraCount: Range;
}

/** Each optional property that may come next is an open alternative. */
const MAX_MEMBERS = 500;

export function planOf(shapes: Shapes, judge: Judge, shape: Shape): Plan {
  const none = {
    shape,
    values: [],
    types: [],
    members: [],
    extra: undefined,
    extraCount: { min: 0, max: 0 },
  };
  if (shape.values) {
    return {
      ...none,
      values: [...shape.values.values()].filter((value) => judge.fits(value, shape, "surely")),
    };
  }
  const types = typesOf(shape);
  const present = new Set(shape.required);
  for (const type of types) {
    judge.refuseUnenforced(shape, type);
    for (const { schema, keyword } of shape.rivals) {
      for (const other of shapes.of([schema])) {
        if (judge.excludes(shape, other, type, present)) continue;
        // Pydantic leaves a tag optional if it has a default. Always writing it keeps the branches apart.
        const isTag = (name: string): boolean =>
          shapes.of(shape.property(name)).every((value) => value.values) &&
          judge.excludes(shape, other, type, [name]);
        const tag = type === "object" ? [...shape.declared].find(isTag) : undefined;
        if (tag !== undefined) present.add(tag);
        else if (keyword.name === "not")
          shapes.refuse(keyword, "it overlaps with what the rest of the schema allows");
        else shapes.refuse(keyword, "one value might match two of its branches, which 'anyOf' would allow");
      }
    }
  }
  if (!types.includes("object")) return { ...none, types };

  const named = [...new Set([...shape.declared, ...present])];
  const members = named
    .filter((name) => shape.names.length === 0 || judge.satisfies(name, shape.names, "surely"))
    .map((name) => ({ name, required: present.has(name) }));
  const required = members.filter((member) => member.required).length;
  const { min, max } = shape.propertyCount;
  if (required < present.size || required > max || min > max) {
    return { ...none, types: types.filter((type) => type !== "object") };
  }
  const refuse = (name: string, why: string): void => {
    const keyword = shape.places.get(name);
    if (keyword) shapes.refuse(keyword, why);
  };
  if (members.length - required > MAX_MEMBERS)
    refuse("properties", `over ${MAX_MEMBERS} of them are optional`);
  if (members.length > max) refuse("maxProperties", "it is below the number of declared properties");
  // Two extra properties may have the same name, and then count as one.
  if (min > Math.max(required, 1))
    refuse("minProperties", "it is above 1 and above the number of required properties");
  const extra = judge.hasExtras(shape) ? shape.property() : undefined;
  const extraCount = { min: min > required ? 1 : 0, max: Math.max(max - members.length, 0) };
  let optional = 0;
  const kept = members.filter((member) => member.required || ++optional <= MAX_MEMBERS);
  return {
    shape,
    values: [],
    types,
    members: kept,
    extra: extraCount.max > 0 ? extra : undefined,
    extraCount,
  };
}

/** Without `type`, the keywords tell: who gives `properties` wants an object. */
function typesOf({ types, implied }: Shape): Type[] {
  const wanted = types.filter((type) => !implied?.size || implied.has(type === "number" ? "integer" : type));
  return wanted.filter((type) => type !== "integer" || !wanted.includes("number"));
}
