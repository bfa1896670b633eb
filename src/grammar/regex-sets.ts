import type { AST } from "@eslint-community/regexpp";
import { type Budget, Unenforceable } from "./budget.ts";
import { ALL, anyOf, type CharSet, codeOf, complement, range, union } from "./char-set.ts";

const DIGIT = range("0", "9");
const CLASSES = {
  any: complement(anyOf("\n\r\u2028\u2029")),
  digit: DIGIT,
  word: union([DIGIT, range("a", "z"), range("A", "Z"), range("_")]),
  space: union([
    anyOf("\t\n\v\f\r \u00a0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"),
    range("\u2000", "\u200a"),
  ]),
};

const PROPERTY_STEPS = 100_000;

/** The characters that one element of a regular expression matches. */
export function setOf(budget: Budget, node: AST.Node): CharSet {
  switch (node.type) {
    case "Character":
      return [[node.value, node.value]];
    case "CharacterClassRange":
      return [[node.min.value, node.max.value]];
    case "CharacterClass": {
      const set = union(node.elements.map((element) => setOf(budget, element)));
      return node.negate ? complement(set) : set;
    }
    case "CharacterSet": {
      if (node.kind === "property") return unicodeProperty(budget, node.raw);
      return node.kind !== "any" && node.negate ? complement(CLASSES[node.kind]) : CLASSES[node.kind];
    }
    default:
      throw new Unenforceable("it has an operation on character classes");
  }
}

/** V8 has Unicode's tables, but shows them only by matching. */
function unicodeProperty(budget: Budget, source: string): CharSet {
  budget.spend(PROPERTY_STEPS);
  let runs: RegExp;
  try {
    runs = new RegExp(`${source}+`, "gu");
  } catch {
    throw new Unenforceable("it has an unknown Unicode property");
  }
  const found: CharSet[] = [];
  for (const [low, high] of ALL) {
    for (let first = low; first <= high; first += 0x800) {
      const codes: number[] = [];
      for (let code = first; code < first + 0x800; code++) codes.push(code);
      for (const [run] of String.fromCodePoint(...codes).matchAll(runs)) {
        found.push([[codeOf(run), codeOf(run) + run.length / (first > 0xffff ? 2 : 1) - 1]]);
      }
    }
  }
  return union(found);
}
