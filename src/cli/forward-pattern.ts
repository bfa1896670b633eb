import { messageOf, quote } from "../base/status.ts";
import { UsageError } from "./usage-error.ts";
import { nonEmpty, type ValueType } from "./values.ts";

const POSIX_CLASSES: Readonly<Record<string, string>> = {
  alnum: "0-9A-Za-z",
  alpha: "A-Za-z",
  ascii: "\\x00-\\x7f",
  blank: "\\t ",
  cntrl: "\\x00-\\x1f\\x7f",
  digit: "0-9",
  graph: "!-~",
  lower: "a-z",
  print: " -~",
  punct: "!-/:-@\\[-`{-~",
  space: "\\t-\\r ",
  upper: "A-Z",
  word: "\\w",
  xdigit: "0-9A-Fa-f",
};

/** Quoted text, an escape, a class in brackets, or the start of a named group. */
const RE2_TOKEN = /\\Q.*?(?:\\E|$)|\\p[A-Z]|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\(\?P</gs;
/** Inside brackets: a POSIX class, an escape and any dash after a class escape, or a bracket. */
const CLASS_TOKEN = /\[:\^?\w+:\]|\\[dswDSW]-|\\p[A-Z]|\\.|[[\]]/gs;

/** RE2 syntax. It matches any part of a name, in any case unless it begins with `(?-i)`. */
export const forwardPattern: ValueType<RegExp> = {
  placeholder: "REGEX",
  parse(text) {
    const exactCase = nonEmpty("").parse(text).startsWith("(?-i)");
    const source = text.replace(/^\(\?-?i\)/, "").replace(RE2_TOKEN, translate);
    try {
      // With `u`, syntax that was not translated is an error instead of a literal.
      return new RegExp(source, exactCase ? "u" : "iu");
    } catch (error) {
      throw new UsageError(
        `cannot use ${quote(text)} (${messageOf(error)}). ` +
          "Write a regular expression such as 'tenant-.*'; (?i) and (?-i) may only come first.",
      );
    }
  },
};

function translate(token: string): string {
  if (token === "(?P<") return "(?<";
  if (token === "\\A") return "^";
  if (token === "\\z") return "$";
  if (token.startsWith("\\Q")) return token.slice(2).replace(/\\E$/, "").replace(/[ -~]/g, literal);
  if (token.startsWith("[")) return `[${token.slice(1, -1).replace(CLASS_TOKEN, translateInClass)}]`;
  return translateEscape(token);
}

function translateInClass(token: string): string {
  if (token === "[" || token === "]") return literal(token);
  if (token.startsWith("[:")) {
    const [, members] = Object.entries(POSIX_CLASSES).find(([name]) => token === `[:${name}:]`) ?? [];
    if (!members) throw new UsageError(`the class ${token} is not supported. List its characters instead.`);
    return members;
  }
  return /^\\[dsw]-$/i.test(token) ? token.replace("-", literal) : translateEscape(token);
}

function translateEscape(token: string): string {
  if (/^\\p[A-Z]$/.test(token)) return `\\p{${token.slice(2)}}`;
  return /^\\[ -/:-@[-`{-~]$/.test(token) ? literal(token.slice(1)) : token;
}

function literal(character: string): string {
  return `\\x${character.charCodeAt(0).toString(16)}`;
}
