import { Unenforceable } from "./budget.ts";
import { type Dfa, matches } from "./dfa.ts";
import { canonical, isObject } from "./document.ts";
import { isMultiple } from "./numbers.ts";
import { regexDfa } from "./regex.ts";
import type { Conjunction, Range, Shape, Type } from "./shape.ts";
import type { Shapes } from "./shapes.ts";

/** Which way an answer may err: "surely" never passes an invalid value, and "maybe" never fails a valid one. */
type Certainty = "surely" | "maybe";

const MAX_PROOF_DEPTH = 3;

const within = (value: number, { min, max }: Range): boolean => min <= value && value <= max;
const apart = (a: Range, b: Range): boolean => a.max < b.min || b.max < a.min;

function typeOf(value: unknown): Type {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return Number.isInteger(value) ? "integer" : (typeof value as Type);
}

/** Decides which listed values fit a shape, and whether two shapes can hold the same value. */
export class Judge {
  readonly #shapes: Shapes;
  readonly #automata: Map<string, Dfa>;

  /** `automata` holds the patterns that are already compiled, by source. */
  constructor(shapes: Shapes, automata: Map<string, Dfa>) {
    this.#shapes = shapes;
    this.#automata = automata;
  }

  /** One for each pattern and format that can be enforced. */
  automataOf(shape: Shape): Dfa[] {
    return shape.patterns.flatMap(({ keyword, source }) => {
      try {
        const dfa = this.#automata.get(source) ?? regexDfa(this.#shapes.budget, source, "anywhere");
        this.#automata.set(source, dfa);
        return [dfa];
      } catch (error) {
        if (!(error instanceof Unenforceable)) throw error;
        this.#shapes.refuse(keyword, error.message);
        return [];
      }
    });
  }

  refuseUnenforced(shape: Shape, type: Type): void {
    for (const entry of shape.unenforced) {
      const applies = (entry.type ?? type) === (entry.type && type === "number" ? "integer" : type);
      if (applies) this.#shapes.refuse(entry.keyword, entry.why);
    }
  }

  satisfies(value: unknown, conjunction: Conjunction, certainty: Certainty): boolean {
    return this.#shapes.of(conjunction).some((shape) => this.fits(value, shape, certainty));
  }

  fits(value: unknown, shape: Shape, certainty: Certainty): boolean {
    this.#shapes.budget.spend(typeof value === "string" ? 0.5 + value.length / 16 : 0.5);
    const type = typeOf(value);
    if (!shape.types.includes(type)) return false;
    if (shape.values) {
      const text = canonical(value);
      this.#shapes.budget.spend(text.length / 8);
      if (!shape.values.has(text)) return false;
    }
    if (certainty === "surely") {
      this.refuseUnenforced(shape, type);
      if (shape.rivals.some((rival) => this.satisfies(value, [rival.schema], "maybe"))) return false;
    }
    if (typeof value === "number") {
      if (!Number.isFinite(value) || !within(value, shape.bounds)) return false;
      return shape.multiplesOf.every((divisor) => isMultiple(value, divisor));
    }
    if (typeof value === "string") {
      if (!within([...value].length, shape.length)) return false;
      return certainty === "maybe" || this.automataOf(shape).every((dfa) => matches(dfa, value));
    }
    if (Array.isArray(value)) {
      return (
        within(value.length, shape.itemCount) &&
        value.every((item, i) => this.satisfies(item, shape.item(i), certainty))
      );
    }
    if (!isObject(value)) return true;
    const names = Object.keys(value);
    return (
      within(names.length, shape.propertyCount) &&
      [...shape.required].every((name) => Object.hasOwn(value, name)) &&
      names.every(
        (name) =>
          this.satisfies(name, shape.names, certainty) &&
          this.satisfies(value[name], shape.property(name), certainty),
      )
    );
  }

  /** True only if no answer of this type to `ours`, with the properties in `present`, is valid for `theirs`. */
  excludes(
    ours: Shape,
    theirs: Shape,
    type: Type,
    present: Iterable<string> = ours.required,
    depth = 0,
  ): boolean {
    this.#shapes.budget.spend(0.5);
    if (!theirs.types.includes(type === "number" ? "integer" : type)) return true;
    if (theirs.values) return ![...theirs.values.values()].some((value) => this.#mayBe(value, ours, type));
    if (type === "string") return apart(ours.length, theirs.length);
    if (type === "number" || type === "integer") return apart(ours.bounds, theirs.bounds);
    if (type === "array") {
      if (apart(ours.itemCount, theirs.itemCount)) return true;
      return ours.itemCount.min > 0 && this.areDisjoint(ours.item(0), theirs.item(0), depth + 1);
    }
    if (type !== "object") return false;
    for (const name of theirs.required) {
      if (!ours.declared.has(name) && !ours.required.has(name) && !this.hasExtras(ours)) return true;
    }
    return [...present, ...theirs.required].some((name) =>
      this.areDisjoint(ours.property(name), theirs.property(name), depth + 1),
    );
  }

  /** True only if no answer to `ours` is valid for `theirs`. */
  areDisjoint(ours: Conjunction, theirs: Conjunction, depth = 0): boolean {
    if (depth > MAX_PROOF_DEPTH) return false;
    const others = this.#shapes.of(theirs);
    return this.#shapes.of(ours).every((a) =>
      others.every((b) => {
        if (a.values) return ![...a.values.values()].some((value) => this.fits(value, b, "maybe"));
        return a.types.every((type) => this.excludes(a, b, type, a.required, depth));
      }),
    );
  }

  hasExtras(shape: Shape): boolean {
    return shape.isOpen && this.#shapes.of(shape.property()).length > 0;
  }

  #mayBe(value: unknown, shape: Shape, type: Type): boolean {
    const actual = typeOf(value);
    return (
      (actual === type || (actual === "integer" && type === "number")) && this.fits(value, shape, "maybe")
    );
  }
}
