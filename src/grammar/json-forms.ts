import { invalid, StatusError } from "../base/status.ts";
import { Budget, Unenforceable } from "./budget.ts";
import type { Dfa } from "./dfa.ts";
import { isObject } from "./document.ts";
import { anyJson } from "./json-syntax.ts";
import type { Rule, Rules } from "./rules.ts";
import { SchemaCompiler } from "./schema.ts";

const LENIENT_STEPS = 400_000;
const OUTLINE_STEPS = 150_000;

/** The `json` parts of one form. Lenient ones have budgets of their own, so they never make a strict one fail. */
export class JsonForms {
  readonly #rules: Rules;
  readonly #automata = new Map<string, Dfa>();
  readonly #lenient = new Budget(LENIENT_STEPS);
  readonly #outlines = new Budget(OUTLINE_STEPS);

  constructor(rules: Rules) {
    this.#rules = rules;
  }

  compile(schema: unknown, lenient: boolean): Rule {
    const rules = this.#rules;
    if (!lenient) {
      try {
        return new SchemaCompiler(rules, this.#automata, false).compile(schema);
      } catch (error) {
        if (!(error instanceof Unenforceable)) throw error;
        throw invalid(`an 'enum' of the schema cannot be enforced: ${error.message}. Shorten it.`);
      }
    }
    const isOfObject = isObject(schema) && (schema.type === "object" || isObject(schema.properties));
    const anything = anyJson(rules, isOfObject ? "object" : "value");
    const rule = this.#attempt(this.#lenient, schema) ?? this.#attempt(this.#outlines, outline(schema));
    return rule ?? anything;
  }

  /** One schema may use half of what is left, so that a huge one does not loosen all that follow. */
  #attempt(pool: Budget, schema: unknown): Rule | undefined {
    const rules = this.#rules;
    const outer = rules.budget;
    const share = pool.left / 2;
    rules.budget = new Budget(share);
    try {
      return new SchemaCompiler(rules, this.#automata, true).compile(schema);
    } catch (error) {
      if (error instanceof StatusError || error instanceof Unenforceable) return undefined;
      throw error;
    } finally {
      pool.left -= share - Math.max(rules.budget.left, 0);
      rules.budget = outer;
    }
  }
}

/** Only the names and types of the top level. */
function outline(schema: unknown): unknown {
  if (!isObject(schema)) return true;
  if (!isObject(schema.properties)) return { type: schema.type };
  const types = Object.entries(schema.properties).map(([name, value]) => [
    name,
    { type: isObject(value) ? value.type : undefined },
  ]);
  return { type: "object", properties: Object.fromEntries(types), required: schema.required };
}
