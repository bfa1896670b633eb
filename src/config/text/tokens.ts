import { quote } from "../../base/status.ts";
import type { Position, ReportDiagnostic } from "../diagnostics.ts";
import type { Decoded } from "./decode.ts";
import { unescapeBytes } from "./escapes.ts";

export interface Token extends Position {
  /** A "bad" token has been reported, and stands in for whatever was meant. */
  readonly kind: "word" | "number" | "string" | "symbol" | "bad" | "end";
  /** As written. */
  readonly text: string;
  readonly bytes?: Uint8Array;
}

interface TokenRule {
  readonly pattern: RegExp;
  /** Without one, the text is passed over. */
  readonly kind?: Token["kind"];
  /** Makes the token into this symbol. */
  readonly meant?: string;
  readonly problem?: (text: string) => readonly [message: string, fix?: string];
}

/** The first that matches wins, and the last matches anything. */
const RULES: readonly TokenRule[] = [
  // Text copied from a web page has non-breaking spaces, and joined files have byte order marks.
  { pattern: /[\p{Zs}\t\n\v\f\ufeff]+|#[^\n]*/uy },
  { pattern: /[A-Za-z_]\w*/y, kind: "word" },
  { pattern: /(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]\d+)?[\w.]*/y, kind: "number" },
  { pattern: /"(?:[^"\\\n]|\\[^\n])*"|'(?:[^'\\\n]|\\[^\n])*'/y, kind: "string" },
  {
    pattern: /\$\{[^{}\n]*\}|\$\w+|\{\{[\w .|]*\}\}/y,
    kind: "bad",
    problem: (text) => [
      `the template placeholder ${quote(text)} was never filled in`,
      "put a value in its place",
    ],
  },
  { pattern: /[{}[\]<>:,;-]/y, kind: "symbol" },
  {
    pattern: /[“”„‘’«»][^“”‘’«»"'\n]*[“”‘’«»"']?|["'][^“”‘’\n]*[“”‘’]/y,
    kind: "bad",
    problem: () => ["this string has typographic (smart) quotes", 'use plain " quotes'],
  },
  {
    pattern: /["'][^\n]*/y,
    kind: "bad",
    problem: (text) => ["this string does not end on its line", `close it with ${text.charAt(0)}`],
  },
  {
    pattern: /\/\/[^\n]*|\/\*.*?(?:\*\/|$)/sy,
    problem: () => ["this is not a comment here", "start each comment line with #"],
  },
  { pattern: /=/y, kind: "symbol", meant: ":", problem: () => ["a field is not set with '='", "use ':'"] },
  {
    pattern: /[‐-―−]/y,
    kind: "symbol",
    meant: "-",
    problem: (text) => [`a typographic dash (${codePoint(text)}) stands here`, "use a plain '-'"],
  },
  {
    pattern: /[\p{Z}\p{Cf}]+/uy,
    problem: (text) => [`an invisible character (${codePoint(text)}) stands here`, "remove it"],
  },
  {
    pattern: /[\0\ufffd]+/y,
    problem: () => ["these bytes are not text in UTF-8 or UTF-16", "save the file as UTF-8"],
  },
  {
    pattern: /./suy,
    kind: "bad",
    problem: (text) => [`unexpected character ${/\p{C}/u.test(text) ? codePoint(text) : quote(text)}`],
  },
];

function codePoint(text: string): string {
  return `U+${text.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
}

/** Splits a file into tokens as they are asked for. After the last one, it gives "end" for ever. */
export class Tokens {
  readonly #source: Decoded;
  readonly #report: ReportDiagnostic;
  readonly #ahead: Token[] = [];
  #offset = 0;
  #line = 1;
  #lineOffset = 0;

  constructor(source: Decoded, report: ReportDiagnostic) {
    this.#source = source;
    this.#report = report;
  }

  peek(distance: 0 | 1 = 0): Token {
    while (this.#ahead.length <= distance) this.#ahead.push(this.#scan());
    return this.#ahead[distance] as Token;
  }

  next(): Token {
    return this.#ahead.shift() ?? this.#scan();
  }

  /** Takes the next token if it is this symbol. */
  accept(symbol: string): boolean {
    if (!isSymbol(this.peek(), symbol)) return false;
    this.next();
    return true;
  }

  #scan(): Token {
    for (;;) {
      const line = this.#line;
      const column = this.#offset - this.#lineOffset + 1;
      const match = this.#match();
      if (!match) return { kind: "end", text: "", line, column };
      const [{ kind, meant, problem }, text] = match;
      this.#advance(text);
      if (problem) this.#report({ line, column }, ...problem(text));
      if (kind === "string") return { kind, text, line, column, bytes: this.#bytes(text, line, column) };
      if (kind) return { kind, text: meant ?? text, line, column };
    }
  }

  #match(): [TokenRule, string] | undefined {
    for (const rule of RULES) {
      rule.pattern.lastIndex = this.#offset;
      const match = rule.pattern.exec(this.#source.text);
      if (match) return [rule, match[0]];
    }
    return undefined;
  }

  #advance(text: string): void {
    for (let end = text.indexOf("\n"); end >= 0; end = text.indexOf("\n", end + 1)) {
      this.#line += 1;
      this.#lineOffset = this.#offset + end + 1;
    }
    this.#offset += text.length;
  }

  #bytes(literal: string, line: number, column: number): Uint8Array {
    if (this.#source.lossy && literal.includes("\ufffd")) {
      this.#report({ line, column }, "this string is not in UTF-8", "save the file as UTF-8");
    }
    return unescapeBytes(literal.slice(1, -1), (offset, message) =>
      this.#report({ line, column: column + 1 + offset }, message, "write a backslash as \\\\"),
    );
  }
}

/** Whether the token is one of these one-character symbols. */
export function isSymbol(token: Token, symbols: string): boolean {
  return token.kind === "symbol" && symbols.includes(token.text);
}
