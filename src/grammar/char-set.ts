/** Code points, as sorted inclusive ranges that do not touch. */
export type CharSet = readonly (readonly [number, number])[];

/** UTF-8 cannot spell a surrogate, so no set holds one. */
export const ALL: CharSet = [
  [0, 0xd7ff],
  [0xe000, 0x10ffff],
];

export function codeOf(char: string): number {
  return char.codePointAt(0) ?? 0;
}

export function range(first: string, last = first): CharSet {
  return [[codeOf(first), codeOf(last)]];
}

export function anyOf(chars: string): CharSet {
  return union([...chars].map((char) => range(char)));
}

export function union(sets: readonly CharSet[]): CharSet {
  if (sets.length === 1 && sets[0]) return sets[0];
  const merged: [number, number][] = [];
  for (const [low, high] of sets.flat().sort((a, b) => a[0] - b[0])) {
    const last = merged.at(-1);
    if (last && low <= last[1] + 1) last[1] = Math.max(last[1], high);
    else merged.push([low, high]);
  }
  return merged;
}

export function intersect(a: CharSet, b: CharSet): CharSet {
  const both: [number, number][] = [];
  for (let i = 0, j = 0; ; ) {
    const x = a[i];
    const y = b[j];
    if (!x || !y) return both;
    if (x[0] <= y[1] && y[0] <= x[1]) both.push([Math.max(x[0], y[0]), Math.min(x[1], y[1])]);
    if (x[1] < y[1]) i++;
    else j++;
  }
}

export function complement(set: CharSet): CharSet {
  const gaps: [number, number][] = [];
  let next = 0;
  for (const [low, high] of set) {
    if (low > next) gaps.push([next, low - 1]);
    next = high + 1;
  }
  if (next <= 0x10ffff) gaps.push([next, 0x10ffff]);
  return intersect(gaps, ALL);
}

export function has(set: CharSet, code: number): boolean {
  return set.some(([low, high]) => low <= code && code <= high);
}
