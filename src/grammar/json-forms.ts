import { invalid } from "../base/status.ts";
import { anyJson } from "./json-syntax.ts";
import type { Rule, Rules } from "./rules.ts";

export class JsonForms {
  readonly #rules: Rules;

  constructor(rules: Rules) {
    this.#rules = rules;
  }

  compile(schema: unknown, lenient: boolean): Rule {
    if (lenient || JSON.stringify(schema) === '{"type":"object"}') return anyJson(this.#rules, "object");
    throw invalid("only the schema of any object can be enforced");
  }
}
