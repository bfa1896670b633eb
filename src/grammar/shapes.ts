import { invalid, quote } from "../base/status.ts";
import type { Budget } from "./budget.ts";
import { childOf, isObject, type Keyword, type Located, refusal, resolve } from "./document.ts";
import { type Conjunction, constrains, type Rival, Shape } from "./shape.ts";

/** One way through the choices of a schema. */
interface Path {
  readonly parts: Conjunction;
  readonly rivals: readonly Rival[];
}

const ANYTHING: readonly Path[] = [{ parts: [], rivals: [] }];
const MAX_CHAIN = 100;

/** Resolves `$ref`, `allOf`, `anyOf`, `oneOf` and `not` in one document, a level at a time. */
export class Shapes {
  readonly budget: Budget;
  readonly lenient: boolean;
  readonly #ids = new Map<unknown, number>();
  readonly #byConjunction = new Map<string, readonly Shape[]>();
  readonly #byPath = new Map<string, Shape>();

  constructor(budget: Budget, lenient: boolean) {
    this.budget = budget;
    this.lenient = lenient;
  }

  /** Throws, unless the keyword may be skipped. */
  refuse(keyword: Keyword, why: string): void {
    if (!this.lenient) throw refusal(keyword, why);
  }

  /** A value is valid if it has any of these shapes. Equal questions get the same list, which ends recursion. */
  of(conjunction: Conjunction): readonly Shape[] {
    const key = this.#keyOf(conjunction);
    let shapes = this.#byConjunction.get(key);
    if (!shapes) {
      const paths = conjunction.reduce((all, at) => this.#product(all, this.#expand(at, [])), ANYTHING);
      shapes = [...new Set(paths.map((path) => this.#shapeOf(path)))];
      this.#byConjunction.set(key, shapes);
    }
    return shapes;
  }

  #keyOf(conjunction: Conjunction): string {
    this.budget.spend(1 + conjunction.length / 4);
    const ids = conjunction.map(({ schema }) => {
      if (!this.#ids.has(schema)) this.#ids.set(schema, this.#ids.size);
      return this.#ids.get(schema);
    });
    return ids.join();
  }

  #shapeOf(path: Path): Shape {
    const parts = [...new Map(path.parts.map((part) => [part.schema, part])).values()];
    const key = `${this.#keyOf(parts)}!${this.#keyOf(path.rivals.map((rival) => rival.schema))}`;
    const shape = this.#byPath.get(key) ?? new Shape(this.budget, parts, path.rivals);
    this.#byPath.set(key, shape);
    return shape;
  }

  #product(left: readonly Path[], right: readonly Path[]): readonly Path[] {
    return left.flatMap((a) =>
      right.map((b) => {
        const path = { parts: [...a.parts, ...b.parts], rivals: [...a.rivals, ...b.rivals] };
        this.budget.spend(1 + (path.parts.length + path.rivals.length) / 8);
        return path;
      }),
    );
  }

  /** `chain` holds the schemas that led here with no property or item in between. */
  #expand(at: Located, chain: readonly unknown[]): readonly Path[] {
    const { schema } = at;
    if (schema === false) return [];
    if (!isObject(schema)) {
      if (schema === true || this.lenient) return ANYTHING;
      throw invalid(`the schema at ${quote(at.pointer)} must be an object or a boolean`);
    }
    this.budget.spend(1 + (chain.length + Object.keys(schema).length) / 8);
    const inner = [...chain, schema];
    let paths = constrains(schema) ? [{ parts: [at], rivals: [] }] : ANYTHING;

    if (schema.$ref !== undefined) {
      const keyword = { at, name: "$ref" };
      const target = typeof schema.$ref === "string" ? resolve(at, schema.$ref) : undefined;
      if (!target)
        this.refuse(keyword, "it is not a JSON pointer to a part of this schema, such as '#/$defs/name'");
      else if (inner.includes(target.schema))
        this.refuse(keyword, "it loops with no property or item in between");
      else if (chain.length > MAX_CHAIN)
        this.refuse(keyword, `it ends a chain of over ${MAX_CHAIN} references`);
      else paths = this.#product(paths, this.#expand(target, inner));
    }
    for (const name of ["allOf", "anyOf", "oneOf"]) {
      const list = schema[name];
      if (list === undefined) continue;
      const keyword = { at, name };
      if (!Array.isArray(list) || list.length === 0) {
        this.refuse(keyword, "it is not a list of schemas");
        continue;
      }
      const branches = list.map((_, i) => childOf(at, name, i));
      if (name === "allOf") {
        for (const branch of branches) paths = this.#product(paths, this.#expand(branch, inner));
        continue;
      }
      const rivals =
        name === "oneOf" && !this.lenient ? branches.map((branch) => ({ schema: branch, keyword })) : [];
      const choices = branches.flatMap((branch, i) =>
        this.#product(this.#expand(branch, inner), [{ parts: [], rivals: rivals.toSpliced(i, 1) }]),
      );
      paths = this.#product(paths, choices);
    }
    if (schema.not !== undefined) {
      // Zod writes `never` and `undefined` so.
      if (schema.not === true || (isObject(schema.not) && Object.keys(schema.not).length === 0)) return [];
      const rivals = [{ schema: childOf(at, "not"), keyword: { at, name: "not" } }];
      if (!this.lenient) paths = this.#product(paths, [{ parts: [], rivals }]);
    }
    return paths;
  }
}
