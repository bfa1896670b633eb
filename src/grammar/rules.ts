import type { Budget } from "./budget.ts";
import type { CharSet } from "./char-set.ts";

export type Rule = number;
/** A reference to a rule, literal text, or one character of a set. */
export type Term = Rule | string | CharSet;
export type Alternatives = readonly (readonly Term[])[];

/**
 * A context-free grammar under construction. It has no repetition operators, because llama.cpp drops an upper
 * bound above 2,000 in silence. A reference in last place costs the sampler no stack, so loops go there.
 */
export class Rules {
  /** Pays for each rule that is defined. */
  budget: Budget;
  readonly #rules: Alternatives[] = [];
  readonly #shared = new Map<string, Rule>();
  readonly #widths = new Map<Rule, number>();
  readonly #productive: boolean[] = [];

  constructor(budget: Budget) {
    this.budget = budget;
  }

  /** A rule that matches nothing until it is defined. */
  reserve(): Rule {
    return this.#rules.push([]) - 1;
  }

  define(rule: Rule, alternatives: Alternatives): Rule {
    let size = 2;
    for (const terms of alternatives) {
      for (const term of terms) size += typeof term === "number" ? 1 : 1 + (term.length >> 1);
    }
    this.budget.spend(size);
    this.#rules[rule] = alternatives;
    return rule;
  }

  add(...alternatives: Alternatives): Rule {
    return this.define(this.reserve(), alternatives);
  }

  /** Builds a rule once for each key. If `build` throws, nothing is remembered. */
  shared(key: string, build: () => Rule): Rule {
    const rule = this.#shared.get(key) ?? build();
    this.#shared.set(key, rule);
    return rule;
  }

  /** About how many stacks the sampler has at the rule's first character. */
  width(rule: Rule): number {
    let width = this.#widths.get(rule);
    if (width === undefined) {
      width = 0;
      for (const [first] of this.#rules[rule] ?? [])
        width += typeof first === "number" ? this.width(first) : 1;
      this.#widths.set(rule, width);
    }
    return width;
  }

  /** Whether any text matches. No rule that exists now may be defined later. */
  isProductive(rule: Rule): boolean {
    const productive = this.#productive;
    const first = productive.length;
    const waiting = new Map<Rule, { rule: Rule; missing: number }[]>();
    const found: Rule[] = [];
    for (let id = first; id < this.#rules.length; id++) productive.push(false);
    for (let id = first; id < this.#rules.length; id++) {
      for (const terms of this.#rules[id] ?? []) {
        const alternative = { rule: id, missing: 0 };
        for (const term of terms) {
          if (this.#matchesSomething(term)) continue;
          alternative.missing++;
          if (typeof term === "number" && !waiting.get(term)?.push(alternative))
            waiting.set(term, [alternative]);
        }
        if (alternative.missing === 0) {
          productive[id] = true;
          found.push(id);
          break;
        }
      }
    }
    for (const id of found) {
      for (const alternative of waiting.get(id) ?? []) {
        if (--alternative.missing > 0 || productive[alternative.rule]) continue;
        productive[alternative.rule] = true;
        found.push(alternative.rule);
      }
    }
    return productive[rule] === true;
  }

  /** GBNF without dead ends, where a model would be left with no token to choose. Undefined if nothing matches. */
  print(root: Rule): string | undefined {
    if (!this.isProductive(root)) return undefined;
    const names = new Map([[root, "r0"]]);
    const printTerm = (term: Term): string => {
      if (typeof term === "string")
        return `"${term.replace(/[^ !#-[\]-~]/gu, (c) => escaped(c.codePointAt(0) ?? 0))}"`;
      if (typeof term !== "number") {
        return `[${term.map(([low, high]) => (low === high ? escaped(low) : `${escaped(low)}-${escaped(high)}`)).join("")}]`;
      }
      const name = names.get(term) ?? `r${names.size}`;
      names.set(term, name);
      return name;
    };
    let text = "root ::= r0\n";
    for (const [rule, name] of names) {
      const live = (this.#rules[rule] ?? []).filter((terms) =>
        terms.every((term) => this.#matchesSomething(term)),
      );
      text += `${name} ::= ${live.map((terms) => terms.map(printTerm).join(" ") || '""').join(" | ")}\n`;
    }
    return text;
  }

  #matchesSomething(term: Term): boolean {
    return typeof term === "number"
      ? this.#productive[term] === true
      : typeof term === "string" || term.length > 0;
  }
}

function escaped(code: number): string {
  if (code >= 48 && code <= 57) return String(code - 48);
  const hex = code.toString(16);
  if (code <= 0xff) return `\\x${hex.padStart(2, "0")}`;
  return code <= 0xffff ? `\\u${hex.padStart(4, "0")}` : `\\U${hex.padStart(8, "0")}`;
}
