import { closest, distance } from "fastest-levenshtein";

/** A sentence to append to a message, or nothing if no name is near. `prefix` goes before the name. */
export function didYouMean(typed: string, names: readonly string[], prefix = ""): string {
  const name = nearest(typed.toLowerCase(), names);
  return name === undefined ? "" : ` Did you mean ${prefix}${name}?`;
}

function nearest(typed: string, names: readonly string[]): string | undefined {
  if (names.length === 0) return undefined;
  const best = closest(typed, names);
  if (distance(typed, best) <= Math.max(1, best.length / 4)) return best;
  const letters = (word: string): string => [...word].sort().join("");
  const swapped = names.find((name) => distance(typed, name) === 2 && letters(name) === letters(typed));
  if (swapped !== undefined) return swapped;
  // Failing a slip of the finger, a word was left out or added.
  const related = names.filter((name) => hasWordsOf(name, typed) || hasWordsOf(typed, name));
  return related.length > 0 ? closest(typed, related) : undefined;
}

function hasWordsOf(whole: string, part: string): boolean {
  const words = whole.split(/[-_,]/);
  return part.split(/[-_,]/).every((word) => words.includes(word));
}
