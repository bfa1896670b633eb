/**
 * Rewrites our GBNF in the part of it that vLLM's xgrammar reads rightly. That takes any number of digits
 * after `\x`, and may cut the ends of a range to one byte, which lets every character through.
 */
import { invalid } from "../../../base/status.ts";

const ASCII_END = 0x80;
/** Surrogates are none. */
const BEYOND_ASCII = 0x110000 - 0x800 - ASCII_END;
const MAX_LISTED = 512;
const CHARACTER = String.raw`\d|\\[xuU](?:(?<=x)\w{2}|(?<=u)\w{4}|\w{8})`;
const RANGE = new RegExp(`(${CHARACTER})(?:-(${CHARACTER}))?`, "g");

/** For what `compileForm` prints, in which quotes, backslashes and all but digits in a class are escaped. */
export function forXgrammar(gbnf: string): string {
  const classes = new Map<string, string>();
  const rules: string[] = [];
  const rewritten = gbnf.replace(/"[^"]*"|\[[^\]]*\]/g, (term) => {
    if (term.startsWith('"')) return term.replaceAll("\\x", "\\u00");
    let text = classes.get(term);
    if (text === undefined) {
      const alternatives = alternativesOf(term);
      text = alternatives.length === 1 ? alternatives.join() : `set${rules.length}`;
      if (alternatives.length > 1) rules.push(`${text} ::= ${alternatives.join(" | ")}\n`);
      classes.set(term, text);
    }
    return text;
  });
  return rewritten + rules.join("");
}

/** Characters beyond ASCII are all let in by a negated class, or else listed one by one. */
function alternativesOf(term: string): string[] {
  const ranges = Array.from(term.matchAll(RANGE), ([, low = "", high = low]) => ({
    low: codeOf(low),
    high: codeOf(high),
  }));
  const has = (code: number): boolean => ranges.some(({ low, high }) => low <= code && code <= high);
  const beyond = ranges.map(({ low, high }) => ({ low: Math.max(low, ASCII_END), high }));
  const count = beyond.reduce((sum, { low, high }) => sum + Math.max(high - low + 1, 0), 0);
  if (count >= BEYOND_ASCII) {
    const excluded = asciiRanges((code) => !has(code));
    return [`[^${excluded || escaped(0)}]`];
  }
  if (count > MAX_LISTED) {
    throw invalid(
      `vLLM can enforce a 'pattern' only if each place in it allows all characters beyond ASCII, or at most ${MAX_LISTED}. ` +
        `Write a class such as [^\\n] or [^ ] for "." or \\S, or remove the pattern.`,
    );
  }
  const ascii = asciiRanges(has);
  const listed = beyond.flatMap(({ low, high }) =>
    Array.from({ length: high - low + 1 }, (_, at) => `"${escaped(low + at)}"`),
  );
  return ascii ? [`[${ascii}]`, ...listed] : listed;
}

function asciiRanges(has: (code: number) => boolean): string {
  const flags = Array.from({ length: ASCII_END }, (_, code) => Number(has(code))).join("");
  return Array.from(
    flags.matchAll(/1+/g),
    ({ index, 0: run }) => `${escaped(index)}-${escaped(index + run.length - 1)}`,
  ).join("");
}

function codeOf(character: string): number {
  return character.length === 1 ? character.charCodeAt(0) : Number.parseInt(character.slice(2), 16);
}

function escaped(code: number): string {
  const hex = code.toString(16);
  return code <= 0xffff ? `\\u${hex.padStart(4, "0")}` : `\\U${hex.padStart(8, "0")}`;
}
