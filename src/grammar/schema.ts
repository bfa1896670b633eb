import { invalid, quote } from "../base/status.ts";
import { checkAmbiguity } from "./ambiguity.ts";
import { Unenforceable } from "./budget.ts";
import { both, type Dfa, longestText, MAX_STATES, oneOfWords, opposite, withLength } from "./dfa.ts";
import { measure } from "./document.ts";
import {
  anyJson,
  colon,
  literal,
  members,
  oneOfTexts,
  space,
  stringMatching,
  stringOfLength,
} from "./json-syntax.ts";
import { Judge } from "./judge.ts";
import { numberRule } from "./numbers.ts";
import { type Plan, planOf } from "./plan.ts";
import type { Rule, Rules, Term } from "./rules.ts";
import type { Conjunction, Shape, Type } from "./shape.ts";
import { Shapes } from "./shapes.ts";

/** A list is counted with a rule for each item. A higher maximum is lowered to this. */
const MAX_COUNTED = 2000;
const MIN_COUNTED_FORMAT = 200;
const MAX_STRING_LENGTH = 2 ** 24;
/** Optional properties are chained in groups, since llama.cpp refuses a chain of over 256 rules. */
const GROUP = 16;

/** The rules of one JSON Schema document. */
export class SchemaCompiler {
  readonly #rules: Rules;
  readonly #shapes: Shapes;
  readonly #judge: Judge;
  readonly #plans = new Map<Shape, Plan>();
  readonly #valueRules = new Map<readonly Shape[], Rule>();
  readonly #shapeRules = new Map<Plan, Rule>();
  /** Values that have a rule with no definition yet. A queue, since references can go deeper than the stack. */
  readonly #pending: { rule: Rule; conjunction: Conjunction }[] = [];

  constructor(rules: Rules, automata: Map<string, Dfa>, lenient: boolean) {
    this.#rules = rules;
    this.#shapes = new Shapes(rules.budget, lenient);
    this.#judge = new Judge(this.#shapes, automata);
  }

  compile(schema: unknown): Rule {
    measure(this.#rules.budget, schema);
    const document = [{ schema, pointer: "#" }];
    const root = this.#value(document);
    for (const { rule, conjunction } of this.#pending) this.#defineValue(rule, conjunction);
    if (!this.#rules.isProductive(root)) {
      const empty = this.#pending.findLast(
        ({ rule, conjunction }) =>
          conjunction.every((at) => at.schema !== false) && !this.#rules.isProductive(rule),
      );
      throw invalid(
        `no value satisfies the schema at ${quote(empty?.conjunction[0]?.pointer ?? "#")}. ` +
          "Look for keywords that contradict each other, or recursion that cannot end.",
      );
    }
    checkAmbiguity(this.#shapes, this.#judge, (conjunction) => this.#plansOf(conjunction), document);
    return root;
  }

  #plansOf(conjunction: Conjunction): Plan[] {
    return this.#shapes.of(conjunction).map((shape) => {
      const plan = this.#plans.get(shape) ?? planOf(this.#shapes, this.#judge, shape);
      this.#plans.set(shape, plan);
      return plan;
    });
  }

  #value(conjunction: Conjunction): Rule {
    const shapes = this.#shapes.of(conjunction);
    let rule = this.#valueRules.get(shapes);
    if (rule === undefined) {
      rule = this.#rules.reserve();
      this.#valueRules.set(shapes, rule);
      this.#pending.push({ rule, conjunction });
    }
    return rule;
  }

  #defineValue(rule: Rule, conjunction: Conjunction): void {
    const rules = this.#rules;
    const plans = this.#plansOf(conjunction);
    const values = plans.flatMap((plan) => plan.values);
    const isScalar = (value: unknown): boolean => typeof value !== "object" || value === null;
    const scalars = values.filter(isScalar).map((value) => JSON.stringify(value));
    const alternatives: Term[][] = [
      ...(scalars.length > 0 ? [[oneOfTexts(rules, scalars)]] : []),
      ...values.filter((value) => !isScalar(value)).map((value) => literal(rules, value)),
      ...plans.filter((plan) => plan.types.length > 0).map((plan) => [this.#shapeRule(plan)]),
    ];
    // The root is left to the caller, which knows whether it must be an object.
    const loosen =
      this.#shapes.lenient &&
      alternatives.length === 0 &&
      plans.length > 0 &&
      rule !== this.#pending[0]?.rule;
    rules.define(rule, loosen ? [[anyJson(rules, "value")]] : alternatives);
  }

  #shapeRule(plan: Plan): Rule {
    const rule =
      this.#shapeRules.get(plan) ?? this.#rules.add(...plan.types.map((type) => [this.#typed(plan, type)]));
    this.#shapeRules.set(plan, rule);
    return rule;
  }

  #typed(plan: Plan, type: Type): Term {
    switch (type) {
      case "null":
        return "null";
      case "boolean":
        return this.#rules.shared("boolean", () => this.#rules.add(["true"], ["false"]));
      case "string":
        return this.#string(plan.shape, []);
      case "array":
        return this.#array(plan.shape);
      case "object":
        return this.#object(plan);
      default: {
        const { shape } = plan;
        const limits = { integer: type === "integer", ...shape.bounds, multiplesOf: shape.multiplesOf };
        return (
          this.#attempt(shape, ["multipleOf"], () => numberRule(this.#rules, limits)) ??
          numberRule(this.#rules, { ...limits, multiplesOf: [] })
        );
      }
    }
  }

  /** Blames the first of these keywords that the shape has. Undefined if it may be skipped. */
  #attempt(shape: Shape, names: readonly string[], build: () => Rule): Rule | undefined {
    try {
      return build();
    } catch (error) {
      if (!(error instanceof Unenforceable)) throw error;
      const keyword = names.map((name) => shape.places.get(name)).find(Boolean);
      if (!keyword) throw invalid(`the schema cannot be enforced: ${error.message}. Simplify it.`);
      this.#shapes.refuse(keyword, error.message);
      return undefined;
    }
  }

  #string(shape: Shape, except: readonly string[]): Rule {
    const rules = this.#rules;
    const { budget } = rules;
    const { min, max } = shape.length;
    const automata = this.#judge.automataOf(shape);
    if (except.length > 0) automata.push(opposite(oneOfWords(budget, except)));
    if (automata.length === 0) {
      const build = (): Rule => {
        if (min > MAX_STRING_LENGTH) throw new Unenforceable(`it is above ${MAX_STRING_LENGTH}`);
        return stringOfLength(rules, min, max === Infinity ? max : Math.min(max, MAX_STRING_LENGTH));
      };
      return this.#attempt(shape, ["minLength"], build) ?? stringOfLength(rules);
    }
    // With the count of automata, so that a rule which skipped a pattern serves only others that do.
    const key = JSON.stringify([shape.patterns.map(({ source }) => source), automata.length, except]);
    const matching = (from: number, to: number): Rule =>
      rules.shared(`${key} ${from} ${to}`, () => {
        const all = automata.reduce((a, b) => both(budget, a, b));
        let limit = longestText(all) <= to ? Infinity : to;
        // Pydantic gives each URL a maximum of 2,083, which is too far to count within a format.
        if (limit < Infinity && shape.patterns.some(({ keyword }) => keyword.name === "format")) {
          limit = Math.min(limit, Math.max(from, MIN_COUNTED_FORMAT, Math.floor(MAX_STATES / all.length)));
        }
        return stringMatching(rules, withLength(budget, all, from, limit));
      });
    return (
      this.#attempt(shape, ["maxLength", "minLength", "pattern", "format"], () => matching(min, max)) ??
      this.#attempt(shape, ["pattern", "format"], () => matching(0, Infinity)) ??
      stringOfLength(rules)
    );
  }

  #array(shape: Shape): Rule {
    const rules = this.#rules;
    let { min, max } = shape.itemCount;
    const keyword = shape.places.get("minItems");
    if (keyword && min > MAX_COUNTED) {
      this.#shapes.refuse(keyword, `it is above ${MAX_COUNTED}`);
      min = 0;
    }
    if (max !== Infinity) max = Math.min(max, MAX_COUNTED);
    const head = Array.from({ length: Math.min(shape.tupleLength, max) }, (_, i) =>
      this.#value(shape.item(i)),
    );
    const tail = max > head.length ? this.#value(shape.item(head.length)) : rules.add();
    return rules.add(["[", space(rules), members(rules, { head, tail, min, max, close: "]" })]);
  }

  /** Built from the last property to the first. */
  #object(plan: Plan): Rule {
    const rules = this.#rules;
    const gap = space(rules);
    const { shape, extra, extraCount } = plan;
    /** The properties that may come next, each with all that follows it. */
    let choices: Term[][] = [];
    if (extra) {
      const tail = rules.add([this.#extraName(plan), colon(rules), this.#value(extra)]);
      const max = extraCount.max === Infinity ? Infinity : Math.min(extraCount.max, MAX_COUNTED);
      choices = [[members(rules, { head: [], tail, min: 1, max, close: "}" })]];
    }
    let next = rules.add(...choices);
    let mayEnd = true;
    for (const { name, required } of plan.members.toReversed()) {
      const after = rules.add([",", gap, next], ...(mayEnd ? [[gap, "}"]] : []));
      const member = [
        rules.add([JSON.stringify(name), colon(rules), this.#value(shape.property(name)), after]),
      ];
      mayEnd &&= !required;
      choices = required ? [member] : [member, ...choices];
      next = required
        ? rules.add(member)
        : choices.length > GROUP
          ? rules.add(...choices)
          : rules.add(member, [next]);
      if (choices.length > GROUP) choices = [[next]];
    }
    return rules.add(["{", gap, rules.add([next], ...(mayEnd && extraCount.min === 0 ? [["}"]] : []))]);
  }

  /** Never a declared name, whose value the repeat would replace. */
  #extraName({ shape }: Plan): Rule {
    const rules = this.#rules;
    const taken = new Set([...shape.declared, ...shape.required]);
    const plans = this.#plansOf(shape.names);
    const listed = plans
      .flatMap((plan) => plan.values)
      .filter((name) => typeof name === "string" && !taken.has(name));
    return rules.add(
      [
        oneOfTexts(
          rules,
          listed.map((name) => JSON.stringify(name)),
        ),
      ],
      ...plans
        .filter((plan) => plan.types.includes("string"))
        .map((plan) => [this.#string(plan.shape, [...taken])]),
    );
  }
}
