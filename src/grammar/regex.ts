import { type AST, RegExpParser } from "@eslint-community/regexpp";
import { type Budget, Unenforceable } from "./budget.ts";
import { ALL, type CharSet, complement, intersect } from "./char-set.ts";
import { both, type Dfa, explore, opposite } from "./dfa.ts";
import { setOf } from "./regex-sets.ts";

const MAX_SOURCE_LENGTH = 4000;
const MAX_NODES = 10_000;
const MAX_DEPTH = 100;
const BASIC_PLANE = intersect(ALL, [[0, 0xffff]]);

/** The texts that an ECMAScript regular expression matches as a whole, or anywhere within. */
export function regexDfa(budget: Budget, source: string, where: "whole" | "anywhere"): Dfa {
  budget.spend(source.length);
  const { alternatives, alphabet } = parse(source);
  const build = (branches: readonly (readonly AST.Element[])[], openStart: boolean, openEnd: boolean): Dfa =>
    new Nfa(budget, alphabet).determinize(branches, openStart, openEnd);
  const open = where === "anywhere";
  const branches = alternatives.map((alternative) => alternative.elements);
  const [anchor, ...rest] = branches[0] ?? [];
  if (branches.length > 1 || anchor?.type !== "Assertion" || anchor.kind !== "start") {
    return build(branches, open, open);
  }
  // A look-ahead right after ^ is a second condition on the whole text. Zod's email pattern has two.
  const conditions: Dfa[] = [];
  for (let next = rest[0]; next?.type === "Assertion" && next.kind === "lookahead"; next = rest[0]) {
    rest.shift();
    const inner = next.alternatives.map((alternative) => alternative.elements);
    const ahead = build(inner, false, true);
    conditions.push(next.negate ? opposite(ahead) : ahead);
  }
  return conditions.reduce((a, b) => both(budget, a, b), build([rest], false, open));
}

function parse(source: string): { alternatives: AST.Alternative[]; alphabet: CharSet } {
  if (source.length > MAX_SOURCE_LENGTH)
    throw new Unenforceable(`it is over ${MAX_SOURCE_LENGTH} characters long`);
  const parser = new RegExpParser({ ecmaVersion: 2024 });
  const read = (unicode: boolean): AST.Alternative[] =>
    parser.parsePattern(source, 0, source.length, { unicode }).alternatives;
  try {
    return { alternatives: read(true), alphabet: ALL };
  } catch {
    // Python's patterns often escape punctuation, which Unicode mode forbids. The older mode counts UTF-16
    // units, and would take an unknown escape such as \Z for a letter.
    if (/\\[^dDsSwWfnrtvux]/.test(source.replace(/\\[^a-zA-Z]/g, "")) || /\{,\d/.test(source)) {
      throw new Unenforceable("it is not in ECMAScript's syntax");
    }
    try {
      return { alternatives: read(false), alphabet: BASIC_PLANE };
    } catch {
      throw new Unenforceable("it is not a valid regular expression");
    }
  }
}

interface Node {
  readonly id: number;
  readonly next: Node[];
  /** What it takes to pass: a character, a place in the text, or nothing. */
  readonly needs: CharSet | "start" | "end" | undefined;
}

/** Thompson's construction, from right to left. */
class Nfa {
  readonly #budget: Budget;
  readonly #alphabet: CharSet;
  readonly #sets = new Map<string, CharSet>();
  #size = 0;

  constructor(budget: Budget, alphabet: CharSet) {
    this.#budget = budget;
    this.#alphabet = alphabet;
  }

  determinize(branches: readonly (readonly AST.Element[])[], openStart: boolean, openEnd: boolean): Dfa {
    const final = this.#node([]);
    const end = openEnd ? this.#anyTextBefore(final) : final;
    const body = this.#node(branches.map((elements) => this.#sequence(elements, end, 0)));
    const start = openStart ? this.#anyTextBefore(body) : body;
    const stateOf = (seeds: readonly Node[], atStart: boolean) => {
      let reached = this.#closure(seeds, atStart, false);
      // Once a match is found, the other attempts no longer matter.
      if (openEnd && reached.has(end)) reached = this.#closure([end], atStart, false);
      const nodes = [...reached].filter((node) => node.needs || node === final).sort((a, b) => a.id - b.id);
      return { nodes, atStart, key: `${atStart}${nodes.map((node) => node.id)}` };
    };
    return explore(
      this.#budget,
      stateOf([start], true),
      (state) => state.key,
      ({ nodes, atStart }) => ({
        accepts: this.#closure(nodes, atStart, true).has(final),
        edges: this.#moves(nodes).map(([set, seeds]) => [set, stateOf(seeds, false)]),
      }),
    );
  }

  /** Splits the characters into sets that lead to the same nodes. */
  #moves(nodes: readonly Node[]): [CharSet, Node[]][] {
    const bySet = new Map<CharSet, Node[]>();
    for (const { needs, next } of nodes) {
      if (typeof needs === "object" && !bySet.get(needs)?.push(...next)) bySet.set(needs, [...next]);
    }
    let parts: [CharSet, Node[]][] = [];
    for (const [set, seeds] of bySet) {
      const outside = parts.length > 0 ? complement(set) : [];
      const split: [CharSet, Node[]][] = [];
      let fresh = set;
      for (const [part, earlier] of parts) {
        this.#budget.spend((4 + part.length + set.length) / 8);
        const common = intersect(part, set);
        if (common.length === 0) {
          split.push([part, earlier]);
        } else {
          split.push([common, [...earlier, ...seeds]], [intersect(part, outside), earlier]);
          fresh = intersect(fresh, complement(part));
        }
      }
      split.push([fresh, seeds]);
      parts = split.filter(([part]) => part.length > 0);
    }
    return parts;
  }

  #closure(seeds: readonly Node[], atStart: boolean, atEnd: boolean): Set<Node> {
    const reached = new Set(seeds);
    for (const { needs, next } of reached) {
      if (needs === undefined || (needs === "start" && atStart) || (needs === "end" && atEnd)) {
        for (const node of next) reached.add(node);
      }
    }
    this.#budget.spend(reached.size / 2);
    return reached;
  }

  #node(next: Node[], needs?: Node["needs"]): Node {
    this.#budget.spend(1);
    if (this.#size >= MAX_NODES) throw new Unenforceable("its repetitions are too long");
    return { id: this.#size++, next, needs };
  }

  #anyTextBefore(next: Node): Node {
    const loop = this.#node([next]);
    loop.next.push(this.#node([loop], this.#alphabet));
    return loop;
  }

  #sequence(elements: readonly AST.Element[], next: Node, depth: number): Node {
    if (depth > MAX_DEPTH) throw new Unenforceable("its groups are nested too deeply");
    return elements.reduceRight((after, element) => this.#element(element, after, depth + 1), next);
  }

  #element(element: AST.Element, next: Node, depth: number): Node {
    switch (element.type) {
      case "Group":
      case "CapturingGroup":
        return this.#node(element.alternatives.map(({ elements }) => this.#sequence(elements, next, depth)));
      case "Quantifier": {
        let node = next;
        if (element.max === Infinity) {
          node = this.#node([next]);
          node.next.push(this.#element(element.element, node, depth));
        } else {
          for (let i = 0; i < element.max - element.min; i++) {
            node = this.#node([next, this.#element(element.element, node, depth)]);
          }
        }
        for (let i = 0; i < element.min; i++) node = this.#element(element.element, node, depth);
        return node;
      }
      case "Assertion":
        if (element.kind === "start" || element.kind === "end") return this.#node([next], element.kind);
        throw new Unenforceable(element.kind === "word" ? "it has a word boundary" : "it has a look-around");
      case "Backreference":
        throw new Unenforceable("it has a back-reference");
      default: {
        const set = this.#sets.get(element.raw) ?? intersect(setOf(this.#budget, element), this.#alphabet);
        this.#sets.set(element.raw, set);
        return this.#node([next], set);
      }
    }
  }
}
