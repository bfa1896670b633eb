import { anyOf, type CharSet } from "./char-set.ts";
import { dfaRule, explore } from "./dfa.ts";
import { anyNumber, MAX_FRACTION_DIGITS, MAX_WHOLE_DIGITS } from "./json-syntax.ts";
import type { Rule, Rules, Term } from "./rules.ts";

export interface NumberLimits {
  readonly integer: boolean;
  /** Both are inclusive, and may be infinite. */
  readonly min: number;
  readonly max: number;
  readonly multiplesOf: readonly number[];
}

/** A double holds this many digits exactly, so a validator's remainder is ours. */
const EXACT_DIGITS = 15;
const DIGITS = [..."0123456789"].map(anyOf);
const POINT = anyOf(".");

/** The next double in a direction: an exclusive bound as an inclusive one. */
export function nextDouble(value: number, direction: 1 | -1): number {
  if (value === 0) return direction * Number.MIN_VALUE;
  const view = new DataView(new ArrayBuffer(8));
  view.setFloat64(0, value);
  view.setBigInt64(0, view.getBigInt64(0) + BigInt(direction * Math.sign(value)));
  return view.getFloat64(0);
}

/** The number as it is written: `units` / 10^`places`. */
function decimal(value: number): { units: bigint; places: number } {
  const [mantissa = "", exponent = "0"] = String(value).split("e");
  const [whole = "", fraction = ""] = mantissa.split(".");
  const places = fraction.length - Number(exponent);
  return { units: BigInt(whole + fraction) * tenTo(Math.max(-places, 0)), places: Math.max(places, 0) };
}

const tenTo = (power: number): bigint => 10n ** BigInt(power);
const gcd = (a: bigint, b: bigint): bigint => (b === 0n ? a : gcd(b, a % b));

/** A value that is not negative, in units of 10^-`places`. */
function scaled(value: number, places: number, round: "up" | "down"): bigint {
  const exact = decimal(value);
  const divisor = tenTo(exact.places);
  return (exact.units * tenTo(places) + (round === "up" ? divisor - 1n : 0n)) / divisor;
}

export function isMultiple(value: number, divisor: number): boolean {
  const [a, b] = [decimal(value), decimal(divisor)];
  return (a.units * tenTo(b.places)) % (b.units * tenTo(a.places)) === 0n;
}

export function numberRule(rules: Rules, limits: NumberLimits): Rule {
  const { integer, min, max, multiplesOf } = limits;
  if (!integer && min === -Infinity && max === Infinity && multiplesOf.length === 0) return anyNumber(rules);
  if (min === Infinity || max === -Infinity) return rules.add();
  return rules.shared(`number ${integer} ${min} ${max} ${multiplesOf}`, () => {
    // Every value is a whole number of steps, and a step is `modulus` / 10^`places`.
    const divisors = integer ? [...multiplesOf, 1] : multiplesOf;
    let places = Math.max(0, ...divisors.map((divisor) => decimal(divisor).places));
    let modulus = divisors
      .map((divisor) => scaled(divisor, places, "down"))
      .reduce((a, b) => (a * b) / gcd(a, b), 1n);
    if (divisors.length === 0) places = MAX_FRACTION_DIGITS;
    // Trailing zeros are dropped from the fraction, or written out after a whole number, to spare residues.
    let zeros = 0;
    for (; modulus % 10n === 0n; modulus /= 10n) {
      if (places > 0) places--;
      else zeros++;
    }
    const unit = tenTo(zeros);
    const magnitudes = (from: number, to: number, least: bigint): Term[] => {
      if (to < 0) return [rules.add()];
      let low = (scaled(Math.max(from, 0), places, "up") + unit - 1n) / unit;
      if (low < least) low = least;
      const digits =
        multiplesOf.length > 0
          ? Math.max(EXACT_DIGITS - zeros, 0)
          : Math.max(MAX_WHOLE_DIGITS + places, String(low).length);
      let high = scaled(Math.min(to, Number.MAX_VALUE), places, "down") / unit;
      if (high >= tenTo(digits)) high = tenTo(digits) - 1n;
      return [between(rules, low, high, places, Math.min(Number(modulus), 2 ** 53)), "0".repeat(zeros)];
    };
    return rules.add(
      magnitudes(min, max, zeros > 0 ? 1n : 0n),
      ["-", ...magnitudes(-max, -min, 1n)],
      ...(zeros > 0 && min <= 0 && max >= 0 ? [["0"]] : []),
    );
  });
}

interface Digits {
  readonly part: "whole" | "zero" | "fraction";
  /** How many digits this part has so far. */
  readonly count: number;
  /** How the digits compare with the same count of each bound's: -1, 0 or 1. */
  readonly toLow: number;
  readonly toHigh: number;
  readonly residue: number;
}

/** Unsigned decimals from `low` to `high` that `modulus` divides, all in units of 10^-`places`. */
function between(rules: Rules, low: bigint, high: bigint, places: number, modulus: number): Rule {
  if (low > high) return rules.add();
  const split = (bound: bigint): [string, string] => {
    const text = String(bound).padStart(places + 1, "0");
    return [text.slice(0, text.length - places), text.slice(text.length - places).replace(/0+$/, "")];
  };
  const [lowWhole, lowFraction] = split(low);
  const [highWhole, highFraction] = split(high);
  const compare = (soFar: number, digit: number, bound = "0"): number =>
    soFar || Math.sign(digit - Number(bound));
  const divides = (residue: number, missing: number): boolean =>
    modulus === 1 || (BigInt(residue) * tenTo(missing)) % BigInt(modulus) === 0n;

  const step = (state: Digits): { accepts: boolean; edges: [CharSet, Digits][] } => {
    const { part, count, residue } = state;
    const inFraction = part === "fraction";
    const [lowDigits, highDigits] = inFraction ? [lowFraction, highFraction] : [lowWhole, highWhole];
    const edges: [CharSet, Digits][] = [];
    if (part !== "zero" && count < (inFraction ? places : highWhole.length)) {
      for (const [digit, set] of DIGITS.entries()) {
        const toLow =
          !inFraction && count >= lowWhole.length ? 1 : compare(state.toLow, digit, lowDigits[count]);
        const toHigh = compare(state.toHigh, digit, highDigits[count]);
        if (inFraction && (toLow < 0 || toHigh > 0)) continue;
        const next = !inFraction && count === 0 && digit === 0 ? "zero" : part;
        edges.push([
          set,
          { part: next, count: count + 1, toLow, toHigh, residue: (residue * 10 + digit) % modulus },
        ]);
      }
    }
    // A whole part that is shorter than a bound's is smaller, whatever its digits.
    const toLow = !inFraction && count < lowWhole.length ? -1 : state.toLow;
    const toHigh = !inFraction && count < highWhole.length ? -1 : state.toHigh;
    if (count === 0 || toLow < 0 || toHigh > 0) return { accepts: false, edges };
    if (!inFraction && places > 0)
      edges.push([POINT, { part: "fraction", count: 0, toLow, toHigh, residue }]);
    const written = inFraction ? count : 0;
    return {
      accepts: (toLow > 0 || written >= lowFraction.length) && divides(residue, places - written),
      edges,
    };
  };
  const start: Digits = { part: "whole", count: 0, toLow: 0, toHigh: 0, residue: 0 };
  const keyOf = (s: Digits): string => `${s.part}${s.count} ${s.toLow} ${s.toHigh} ${s.residue}`;
  return dfaRule(rules, explore(rules.budget, start, keyOf, step));
}
