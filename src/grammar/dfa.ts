import { type Budget, checkWidth, Unenforceable } from "./budget.ts";
import { type CharSet, codeOf, complement, has, intersect, range, union } from "./char-set.ts";
import type { Rule, Rules, Term } from "./rules.ts";

export interface State<Target = number> {
  readonly accepts: boolean;
  /** Their sets do not overlap. */
  readonly edges: readonly (readonly [CharSet, Target])[];
}

/** A deterministic automaton that starts at index 0. The sampler follows one in a single state, whatever the text. */
export type Dfa = readonly State[];

export const MAX_STATES = 6000;

/** The states that `step` reaches from `start`. Equal keys make one state. */
export function explore<T>(
  budget: Budget,
  start: T,
  keyOf: (state: T) => string | number,
  step: (state: T) => State<T>,
): Dfa {
  const ids = new Map([[keyOf(start), 0]]);
  const queue = [start];
  const states: State[] = [];
  for (const state of queue) {
    if (queue.length > MAX_STATES) throw new Unenforceable(`it takes more than ${MAX_STATES} states`);
    const { accepts, edges } = step(state);
    budget.spend(2 + edges.length);
    const sets = new Map<number, CharSet[]>();
    for (const [set, target] of edges) {
      if (set.length === 0) continue;
      const key = keyOf(target);
      const id = ids.get(key) ?? queue.push(target) - 1;
      ids.set(key, id);
      if (!sets.get(id)?.push(set)) sets.set(id, [set]);
    }
    checkWidth(sets.size);
    states.push({ accepts, edges: Array.from(sets, ([id, parts]) => [union(parts), id]) });
  }
  return states;
}

const DEAD: State = { accepts: false, edges: [] };

export function both(budget: Budget, a: Dfa, b: Dfa): Dfa {
  return explore<number>(budget, 0, Number, (pair) => {
    const x = a[Math.floor(pair / b.length)] ?? DEAD;
    const y = b[pair % b.length] ?? DEAD;
    const edges: [CharSet, number][] = [];
    for (const [first, i] of x.edges) {
      for (const [second, j] of y.edges) {
        budget.spend((first.length + second.length) / 8);
        edges.push([intersect(first, second), i * b.length + j]);
      }
    }
    return { accepts: x.accepts && y.accepts, edges };
  });
}

export function opposite(dfa: Dfa): Dfa {
  return [...dfa, DEAD].map(({ accepts, edges }) => ({
    accepts: !accepts,
    edges: [...edges, [complement(union(edges.map(([set]) => set))), dfa.length]],
  }));
}

/** Infinite if the automaton has a loop. */
export function longestText(dfa: Dfa): number {
  const incoming = dfa.map(() => 0);
  for (const { edges } of dfa) for (const [, target] of edges) incoming[target] = (incoming[target] ?? 0) + 1;
  let longest = -1;
  let level = incoming[0] === 0 ? [0] : [];
  for (; level.length > 0; longest++) {
    const targets = level.flatMap((state) => dfa[state]?.edges.map(([, target]) => target) ?? []);
    level = [];
    for (const target of targets) {
      incoming[target] = (incoming[target] ?? 0) - 1;
      if (incoming[target] === 0) level.push(target);
    }
  }
  return incoming.some((count) => count > 0) ? Infinity : longest;
}

export function withLength(budget: Budget, dfa: Dfa, min: number, max: number): Dfa {
  if (min === 0 && max === Infinity) return dfa;
  return explore<number>(budget, 0, Number, (pair) => {
    const { accepts, edges } = dfa[pair % dfa.length] ?? DEAD;
    const length = Math.floor(pair / dfa.length);
    const next = max === Infinity ? Math.min(length + 1, min) : length + 1;
    return {
      accepts: accepts && length >= min,
      edges: next > max ? [] : edges.map(([set, target]) => [set, next * dfa.length + target]),
    };
  });
}

export function oneOfWords(budget: Budget, words: readonly string[]): Dfa {
  const start = { prefix: "", words };
  return explore(
    budget,
    start,
    (state) => state.prefix,
    ({ prefix, words }) => {
      budget.spend(words.length);
      const next = new Map<string, string[]>();
      for (const word of words) {
        const [char] = word.slice(prefix.length, prefix.length + 2);
        if (char && !next.get(char)?.push(word)) next.set(char, [word]);
      }
      return {
        accepts: words.includes(prefix),
        edges: Array.from(next, ([char, words]) => [range(char), { prefix: prefix + char, words }]),
      };
    },
  );
}

/** Knuth-Morris-Pratt: a state is the length of the marker's longest prefix that ends the text. */
export function untilMarker(budget: Budget, marker: string, kind: "without" | "through"): Dfa {
  const chars = [...marker];
  const moves: Map<string, number>[] = [];
  let fallback = 0;
  for (const [matched, char] of chars.entries()) {
    const inherited = moves[fallback];
    moves.push(new Map(inherited).set(char, matched + 1));
    fallback = inherited?.get(char) ?? 0;
  }
  return explore<number>(budget, 0, Number, (matched) => {
    const next = moves[matched];
    if (!next) return { accepts: kind === "through", edges: [] };
    const edges = Array.from(next, ([char, target]) => [range(char), target] as const);
    return {
      accepts: kind === "without",
      edges: [[complement(union(edges.map(([set]) => set))), 0], ...edges],
    };
  });
}

export function matches(dfa: Dfa, text: string): boolean {
  let state = dfa[0];
  for (const char of text) state = dfa[state?.edges.find(([set]) => has(set, codeOf(char)))?.[1] ?? -1];
  return state?.accepts === true;
}

/** One rule for each state. `spell` says how a character of a set is written. */
export function dfaRule(rules: Rules, dfa: Dfa, spell: (set: CharSet) => Term = (set) => set): Rule {
  const first = rules.reserve();
  for (let i = 1; i < dfa.length; i++) rules.reserve();
  for (const [i, { accepts, edges }] of dfa.entries()) {
    const alternatives = edges.map(([set, target]) => [spell(set), first + target]);
    rules.define(first + i, accepts ? [...alternatives, []] : alternatives);
  }
  return first;
}
