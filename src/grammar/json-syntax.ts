import { checkWidth } from "./budget.ts";
import { anyOf, type CharSet, complement, has, intersect, range, union } from "./char-set.ts";
import { type Dfa, dfaRule } from "./dfa.ts";
import type { Rule, Rules, Term } from "./rules.ts";

const MAX_INDENT = 64;
export const MAX_WHOLE_DIGITS = 21;
export const MAX_FRACTION_DIGITS = 22;
/** Lengths are counted in blocks, so that a million takes some hundreds of rules and four stacks. */
const BLOCK = 32;

const DIGIT = range("0", "9");
const HEX = union([DIGIT, range("a", "f"), range("A", "F")]);
const UNESCAPED = complement(union([range("\0", "\x1f"), anyOf('"\\')]));
const ESCAPED = [...Array(32).keys(), 0x22, 0x5c];

/** Between tokens: nothing, a space, or one line break and its indentation. */
export function space(rules: Rules): Rule {
  return rules.shared("space", () => rules.add([], [" "], ["\n", atMost(rules, anyOf(" \t"), MAX_INDENT)]));
}

export function colon(rules: Rules): Rule {
  return rules.shared("colon", () => rules.add([":", rules.add([], [" "])]));
}

function atMost(rules: Rules, term: Term, count: number): Rule {
  let rule = rules.add([]);
  for (let i = 0; i < count; i++) rule = rules.add([term, rule], []);
  return rule;
}

export function anyNumber(rules: Rules): Rule {
  return rules.shared("number", () => {
    const whole = rules.add(["0"], [range("1", "9"), atMost(rules, DIGIT, MAX_WHOLE_DIGITS - 1)]);
    const fraction = rules.add([], [".", DIGIT, atMost(rules, DIGIT, MAX_FRACTION_DIGITS - 1)]);
    const exponent = rules.add(
      [],
      [anyOf("eE"), rules.add([], [anyOf("+-")]), DIGIT, atMost(rules, DIGIT, 1)],
    );
    return rules.add([rules.add([], ["-"]), whole, fraction, exponent]);
  });
}

/** One code point in any spelling. An escaped surrogate comes only in a pair. */
function character(rules: Rules): Rule {
  return rules.shared("character", () => {
    const d = anyOf("dD");
    const unicode = rules.add(
      [intersect(HEX, complement(d)), HEX, HEX, HEX],
      [d, range("0", "7"), HEX, HEX],
      [d, anyOf("89abAB"), HEX, HEX, "\\u", d, anyOf("cdefCDEF"), HEX, HEX],
    );
    return rules.add([UNESCAPED], ["\\", rules.add([anyOf('"\\/bfnrt')], ["u", unicode])]);
  });
}

function blockWithin(count: number): number {
  let block = 1;
  while (block * BLOCK <= count) block *= BLOCK;
  return block;
}

function exactly(rules: Rules, count: number): Rule {
  if (count === 1) return character(rules);
  return rules.shared(`exactly ${count}`, () => {
    if (count === 0) return rules.add([]);
    const block = blockWithin(count - 1);
    const blocks = Array<Rule>(Math.floor(count / block)).fill(exactly(rules, block));
    return rules.add([...blocks, exactly(rules, count % block)]);
  });
}

/** At most so many characters, then the closing quote. */
function restOfString(rules: Rules, count: number): Rule {
  return rules.shared(`rest ${count}`, () => {
    if (count === 0) return rules.add(['"']);
    if (count === Infinity) {
      const rest = rules.reserve();
      return rules.define(rest, [[character(rules), rest], ['"']]);
    }
    const block = blockWithin(count);
    return rules.add(
      [exactly(rules, block), restOfString(rules, count - block)],
      [restOfString(rules, block - 1)],
    );
  });
}

/** The bounds are in code points. Each is below 2^32, or `max` is infinite. */
export function stringOfLength(rules: Rules, min = 0, max = Infinity): Rule {
  return rules.shared(`string ${min} ${max}`, () =>
    min > max ? rules.add() : rules.add(['"', exactly(rules, min), restOfString(rules, max - min)]),
  );
}

/** The strings whose contents the automaton accepts, spelled as `JSON.stringify` does. */
export function stringMatching(rules: Rules, dfa: Dfa): Rule {
  const spell = (set: CharSet): Term => {
    const codes = (set[0]?.[0] ?? 0) < 32 ? ESCAPED : ESCAPED.slice(32);
    const escaped = codes.filter((code) => has(set, code));
    if (escaped.length === 0 && set.length < 8) return set;
    rules.budget.spend(set.length / 4);
    return rules.shared(`set ${set}`, () => {
      const escapes = escaped.map((code) => JSON.stringify(String.fromCharCode(code)).slice(1, -1));
      return rules.add([intersect(set, UNESCAPED)], [oneOfTexts(rules, escapes)]);
    });
  };
  return rules.add(['"', dfaRule(rules, dfa, spell), '"']);
}

/** A radix tree, so that a thousand choices do not make a thousand stacks. */
export function oneOfTexts(rules: Rules, texts: readonly string[]): Rule {
  const groups = new Map<string, string[]>();
  for (const text of new Set(texts)) {
    const [char = ""] = text;
    if (!groups.get(char)?.push(text)) groups.set(char, [text]);
  }
  rules.budget.spend(texts.length);
  checkWidth(groups.size);
  const alternatives = Array.from(groups.values(), (group): Term[] => {
    const [first = ""] = group;
    if (group.length === 1) return [first];
    let length = 0;
    for (const char of first) {
      if (!group.every((text) => text.startsWith(char, length))) break;
      length += char.length;
    }
    const tails = group.map((text) => text.slice(length));
    return [first.slice(0, length), oneOfTexts(rules, tails)];
  });
  return rules.define(rules.reserve(), alternatives);
}

/** This very value, with any spacing. */
export function literal(rules: Rules, value: unknown): Term[] {
  if (typeof value !== "object" || value === null) return [JSON.stringify(value)];
  const gap = space(rules);
  const [open, close] = Array.isArray(value) ? ["[", "]"] : ["{", "}"];
  const members = Object.entries(value).flatMap(([key, member], i) => [
    ...(i > 0 ? [",", gap] : []),
    ...(open === "{" ? [JSON.stringify(key), colon(rules)] : []),
    rules.add(literal(rules, member)),
  ]);
  return members.length > 0 ? [open, gap, ...members, gap, close] : [open, gap, close];
}

/** What follows an opening bracket and its space: `min` to `max` members, and the closing bracket. */
export function members(
  rules: Rules,
  list: { head: readonly Rule[]; tail: Rule; min: number; max: number; close: string },
): Rule {
  const { head, tail, min, max, close } = list;
  const gap = space(rules);
  const last = max === Infinity ? Math.max(min, head.length, 1) : max;
  if (min > max) return rules.add();
  if (last === 0) return rules.add([close]);
  let after = rules.reserve();
  rules.define(
    after,
    max === Infinity
      ? [
          [",", gap, tail, after],
          [gap, close],
        ]
      : [[gap, close]],
  );
  for (let count = last - 1; count > 0; count--) {
    after = rules.add([",", gap, head[count] ?? tail, after], ...(count >= min ? [[gap, close]] : []));
  }
  return rules.add([head[0] ?? tail, after], ...(min === 0 ? [[close]] : []));
}

export function anyJson(rules: Rules, kind: "value" | "object"): Rule {
  const value = rules.shared("value", () => {
    const self = rules.reserve();
    const items = members(rules, { head: [], tail: self, min: 0, max: Infinity, close: "]" });
    const scalars = [[stringOfLength(rules)], [anyNumber(rules)], ["true"], ["false"], ["null"]];
    return rules.define(self, [[mapOf(rules, self)], ["[", space(rules), items], ...scalars]);
  });
  return kind === "value" ? value : rules.shared("object", () => mapOf(rules, value));
}

function mapOf(rules: Rules, value: Rule): Rule {
  const tail = rules.add([stringOfLength(rules), colon(rules), value]);
  return rules.add([
    "{",
    space(rules),
    members(rules, { head: [], tail, min: 0, max: Infinity, close: "}" }),
  ]);
}
