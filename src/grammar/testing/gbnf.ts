// Reads the GBNF that compileForm prints, and runs it with a set of stacks, as llama.cpp does.
const TERM = /"((?:[^"\\]|\\.)*)"|\[([^\]]*)\]|([\w-]+)|(\|)/g;
const CHAR = /\\x(\w{2})|\\u(\w{4})|\\U(\w{8})|([^\\])/g;
const codes = (text) =>
  [...text.matchAll(CHAR)].map((m) => (m[4] ? m[4].codePointAt(0) : parseInt(m[1] ?? m[2] ?? m[3], 16)));

export class Grammar {
  rules = new Map();

  constructor(text) {
    for (const line of text.trim().split("\n")) {
      const split = line.indexOf(" ::= ");
      const alternatives = [[]];
      for (const [, literal, set, name, bar] of line.slice(split + 5).matchAll(TERM)) {
        const terms = alternatives.at(-1);
        if (bar) alternatives.push([]);
        else if (name) terms.push(name);
        else if (literal !== undefined) terms.push(...codes(literal).map((code) => [[code, code]]));
        else {
          const parts = set.match(/(\\x\w{2}|\\u\w{4}|\\U\w{8}|\d)(-(\\x\w{2}|\\u\w{4}|\\U\w{8}|\d))?/g);
          terms.push(parts.map(codes).map((part) => [part[0], part.at(-1)]));
        }
      }
      this.rules.set(line.slice(0, split), alternatives);
    }
  }

  /** Whether the text matches, and the most stacks and the deepest one on the way. */
  run(text) {
    const empty = { depth: 0, above: new Map() };
    const push = (below, terms, index) => {
      if (index === terms.length) return below;
      if (!below.above.has(terms)) below.above.set(terms, []);
      const known = below.above.get(terms);
      known[index] ??= { below, terms, index, depth: below.depth + 1, above: new Map() };
      return known[index];
    };
    const expand = (stacks) => {
      const all = new Set(stacks);
      for (const { below, terms, index } of all) {
        for (const inner of this.rules.get(terms?.[index]) ?? [])
          all.add(push(push(below, terms, index + 1), inner, 0));
      }
      return [...all].filter(({ terms, index }) => typeof terms?.[index] !== "string");
    };
    let stacks = expand([push(empty, ["root"], 0)]);
    let [widest, deepest] = [0, 0];
    for (const char of text) {
      const code = char.codePointAt(0);
      const alive = stacks.filter(({ terms, index }) =>
        terms?.[index].some(([a, b]) => a <= code && code <= b),
      );
      stacks = expand(alive.map(({ below, terms, index }) => push(below, terms, index + 1)));
      widest = Math.max(widest, stacks.length);
      deepest = Math.max(deepest, ...stacks.map((stack) => stack.depth));
    }
    return { accepted: stacks.includes(empty), widest, deepest };
  }

  accepts(text) {
    return this.run(text).accepted;
  }

  /** A random text of the language. Past `length`, it takes the quickest way out. */
  derive(random, length = 80) {
    this.heights ??= this.#heights();
    const pick = (list) => list[Math.floor(random() * list.length)];
    let text = "";
    for (const todo = ["root"]; todo.length > 0; ) {
      const term = todo.pop();
      if (typeof term === "string") {
        const all = this.rules.get(term);
        const quick = all.filter((terms) => this.#height(terms, this.heights) === this.heights.get(term));
        todo.push(...pick(text.length > length ? quick : all).toReversed());
      } else {
        const [low, high] = pick(term);
        text += String.fromCodePoint(pick([low, high, low + Math.floor(random() * (high - low + 1))]));
      }
    }
    return text;
  }

  #height(terms, heights) {
    return (
      1 +
      Math.max(0, ...terms.map((term) => (typeof term === "string" ? (heights.get(term) ?? Infinity) : 0)))
    );
  }

  #heights() {
    const heights = new Map();
    for (let changed = true; changed; ) {
      changed = false;
      for (const [name, alternatives] of [...this.rules].reverse()) {
        const height = Math.min(...alternatives.map((terms) => this.#height(terms, heights)));
        if (height < (heights.get(name) ?? Infinity)) changed = Boolean(heights.set(name, height));
      }
    }
    if (heights.size < this.rules.size) throw new Error("the grammar has a dead end");
    return heights;
  }
}

export function seeded(seed) {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
}
