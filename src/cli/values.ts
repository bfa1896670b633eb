import { quote } from "../base/status.ts";
import { UsageError } from "./usage-error.ts";

export interface ValueType<T> {
  /** Stands for the value in help. Empty if the flag takes none. */
  readonly placeholder: string;
  /** What the flag means by itself. Without this, it needs a value. */
  readonly bare?: T;
  /** Throws a `UsageError`, to which the caller adds the flag's name. */
  parse(text: string): T;
}

export function expected(what: string, got: string): UsageError {
  return new UsageError(`expected ${what}, got ${quote(got)}.`);
}

export function named<T>(placeholder: string, type: ValueType<T>): ValueType<T> {
  return { ...type, placeholder };
}

export const presence: ValueType<boolean> = {
  placeholder: "",
  bare: true,
  parse() {
    throw new UsageError("it takes no value. Give it alone, or leave it out.");
  },
};

/** Reads words in any case. Several words may have one meaning. */
export function spellings<const T>(placeholder: string, meanings: Readonly<Record<string, T>>): ValueType<T> {
  return {
    placeholder,
    parse(text) {
      const word = text.trim().toLowerCase();
      const match = Object.entries(meanings).find(([spelling]) => spelling.toLowerCase() === word);
      if (!match) throw expected(`one of ${Object.keys(meanings).join(", ")}`, text);
      return match[1];
    },
  };
}

export function choice<const T extends string>(...words: T[]): ValueType<T> {
  return spellings(words.join("|"), Object.fromEntries(words.map((word) => [word, word])));
}

export const bool: ValueType<boolean> = {
  ...spellings("BOOL", { true: true, false: false, on: true, off: false, 1: true, 0: false }),
  bare: true,
};

export function anyText(placeholder: string): ValueType<string> {
  return { placeholder, parse: (text) => text };
}

export function nonEmpty(placeholder: string): ValueType<string> {
  return {
    placeholder,
    parse(text) {
      if (text === "") throw new UsageError("the value is empty. Give one, or leave the flag out.");
      return text;
    },
  };
}

/** An empty value means none, as when a script passes a variable that is not set. */
export function optionalText(placeholder: string): ValueType<string | undefined> {
  return { placeholder, parse: (text) => (text === "" ? undefined : text) };
}

/** The whole text must be the number: `64MB` is an error, not 64. */
export function integer(min = -Infinity, max = Infinity): ValueType<number> {
  const bounds = max < Infinity ? ` from ${min} to ${max}` : min > -Infinity ? ` of at least ${min}` : "";
  return {
    placeholder: "N",
    parse(text) {
      const value = /^\s*[+-]?\d+(\.0*)?\s*$/.test(text) ? Number(text) : Number.NaN;
      if (!(value >= min && value <= max)) throw expected(`a whole number${bounds}`, text);
      // The largest 64-bit integer is a common way to say "no limit".
      return Math.min(value, Number.MAX_SAFE_INTEGER);
    },
  };
}

/** For the flags where Triton takes a smaller number as `floor`. */
export function raisedTo(floor: number): ValueType<number> {
  return { placeholder: "N", parse: (text) => Math.max(floor, integer().parse(text)) };
}

export function decimal(min = 0, max = Infinity): ValueType<number> {
  const bounds = max < Infinity ? `from ${min} to ${max}` : `of at least ${min}`;
  return {
    placeholder: "NUMBER",
    parse(text) {
      const value = text.trim() === "" ? Number.NaN : Number(text);
      if (!(value >= min && value <= max)) throw expected(`a number ${bounds}`, text);
      return value;
    },
  };
}

export function pair<A, B>(first: ValueType<A>, separator: string, second: ValueType<B>): ValueType<[A, B]> {
  const placeholder = `${first.placeholder}${separator}${second.placeholder}`;
  return {
    placeholder,
    parse(text) {
      const [left, right] = cut(text, separator);
      if (right === undefined) throw expected(placeholder, text);
      return [first.parse(left), second.parse(right)];
    },
  };
}

export const bytes = (min = 0): ValueType<number> => named("BYTES", integer(min));
export const port = named("PORT", integer(0, 65535));

/** Splits at the first `separator`, if there is one. */
export function cut(text: string, separator: string): [string, string | undefined] {
  const at = text.indexOf(separator);
  return at < 0 ? [text, undefined] : [text.slice(0, at), text.slice(at + separator.length)];
}
