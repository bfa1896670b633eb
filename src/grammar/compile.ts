import { invalid, quote } from "../base/status.ts";
import { Budget, MAX_WIDTH, Unenforceable } from "./budget.ts";
import { intersect } from "./char-set.ts";
import { type Dfa, dfaRule, untilMarker } from "./dfa.ts";
import { JsonForms } from "./json-forms.ts";
import { regexDfa } from "./regex.ts";
import { type Rule, Rules } from "./rules.ts";

const MAX_STEPS = 400_000;
const MAX_FORMS = 2048;
const MAX_DEPTH = 32;
const MAX_MARKER_LENGTH = 256;

/**
 * GBNF, with the rule `root`, for the texts that a `Form` describes. The form may come from a client: a
 * malformed one, and one that cannot be enforced, is an INVALID_ARG.
 */
export function compileForm(form: unknown, maxSteps: number = MAX_STEPS): string {
  const rules = new Rules(new Budget(maxSteps));
  const grammar = rules.print(new FormCompiler(rules).compile(form, 0).rule);
  if (grammar === undefined)
    throw invalid("no text has the answer's form. Give it an alternative that can match.");
  return grammar;
}

interface Part {
  readonly rule: Rule;
  readonly mayBeEmpty: boolean;
}

class FormCompiler {
  readonly #rules: Rules;
  readonly #json: JsonForms;
  #count = 0;

  constructor(rules: Rules) {
    this.#rules = rules;
    this.#json = new JsonForms(rules);
  }

  compile(form: unknown, depth: number): Part {
    if (++this.#count > MAX_FORMS || depth > MAX_DEPTH) {
      throw invalid(`a form may have ${MAX_FORMS} parts, nested ${MAX_DEPTH} deep. Use a smaller one.`);
    }
    const { lenient = false, ...fields } = (typeof form === "object" ? { ...form } : {}) as Record<
      string,
      unknown
    >;
    const entries = Object.entries(fields);
    const [kind, value] = (entries.length === 1 && entries[0]) || [];
    if (typeof lenient !== "boolean" || (lenient && kind !== "json")) {
      throw invalid("a form's 'lenient' must be a boolean, beside 'json'");
    }
    const rules = this.#rules;
    switch (kind) {
      case "text":
        return { rule: rules.add([textOf(kind, value)]), mayBeEmpty: value === "" };
      case "json":
        return { rule: this.#json.compile(value, lenient), mayBeEmpty: false };
      case "textWithout":
      case "textThrough": {
        const marker = textOf(kind, value);
        if (marker === "" || marker.length > MAX_MARKER_LENGTH) {
          throw invalid(`a form's '${kind}' must have 1 to ${MAX_MARKER_LENGTH} characters`);
        }
        return this.#automaton(
          untilMarker(rules.budget, marker, kind === "textWithout" ? "without" : "through"),
        );
      }
      case "regex":
        return this.#regex(textOf(kind, value));
      case "sequence":
      case "oneOf": {
        if (!Array.isArray(value)) throw invalid(`a form's '${kind}' must be a list of forms`);
        const parts = value.map((part) => this.compile(part, depth + 1));
        if (
          kind === "oneOf" &&
          parts.reduce((sum, part) => sum + rules.width(part.rule), 0) > 2 * MAX_WIDTH
        ) {
          throw invalid(`a form's 'oneOf' may start in ${2 * MAX_WIDTH} ways. Use fewer alternatives.`);
        }
        const empty = parts.filter((part) => part.mayBeEmpty).length;
        return kind === "sequence"
          ? { rule: rules.add(parts.map((part) => part.rule)), mayBeEmpty: empty === parts.length }
          : { rule: rules.add(...parts.map((part) => [part.rule])), mayBeEmpty: empty > 0 };
      }
      case "optional":
        return { rule: rules.add([this.compile(value, depth + 1).rule], []), mayBeEmpty: true };
      case "separated": {
        const [item, separator, most] = Array.isArray(value) ? value : [];
        const part = this.compile(item, depth + 1);
        if (!(Number.isInteger(most) && most >= 1 && most <= MAX_FORMS))
          throw invalid(`a form's 'separated' must be a form, a text and a count from 1 to ${MAX_FORMS}`);
        const between = textOf(kind, separator);
        let more = rules.add([]);
        for (let count = 1; count < most; count++) more = rules.add([between, part.rule, more], []);
        return { rule: rules.add([part.rule, more]), mayBeEmpty: part.mayBeEmpty };
      }
      case "repeat": {
        const part = this.compile(value, depth + 1);
        // That would be left recursion.
        if (part.mayBeEmpty) throw invalid("a form's 'repeat' must hold a form that cannot match empty text");
        const loop = rules.reserve();
        return { rule: rules.define(loop, [[part.rule, loop], []]), mayBeEmpty: true };
      }
      default:
        throw invalid(
          "a form must be an object with exactly one of 'text', 'json', 'textWithout', 'textThrough', 'regex', " +
            "'sequence', 'oneOf', 'optional', 'separated' and 'repeat'",
        );
    }
  }

  #regex(source: string): Part {
    try {
      return this.#automaton(regexDfa(this.#rules.budget, source, "whole"));
    } catch (error) {
      if (!(error instanceof Unenforceable)) throw error;
      throw invalid(`the regex ${quote(source)} cannot be enforced: ${error.message}. Simplify it.`);
    }
  }

  #automaton(dfa: Dfa): Part {
    // The sampler takes NUL for the end of a token.
    const rule = dfaRule(this.#rules, dfa, (set) => intersect(set, [[1, 0x10ffff]]));
    return { rule, mayBeEmpty: dfa[0]?.accepts === true };
  }
}

function textOf(kind: string, value: unknown): string {
  if (typeof value !== "string" || value.includes("\0") || /\p{Surrogate}/u.test(value)) {
    throw invalid(`a form's '${kind}' must be a string without NUL or lone surrogates`);
  }
  return value;
}
