import { quote } from "../../base/status.ts";
import type { Position, ReportDiagnostic } from "../diagnostics.ts";
import { isSymbol, type Token, type Tokens } from "./tokens.ts";

export type ScalarNode =
  | { readonly kind: "word" | "number"; readonly at: Position; readonly text: string }
  | { readonly kind: "string"; readonly at: Position; readonly bytes: Uint8Array };

export interface BlockNode {
  readonly kind: "block";
  readonly at: Position;
  readonly entries: readonly FieldNode[];
}

export interface ListNode {
  readonly kind: "list";
  readonly at: Position;
  readonly items: readonly ValueNode[];
}

export type ValueNode = ScalarNode | BlockNode | ListNode;

export interface FieldNode {
  readonly name: string;
  readonly at: Position;
  readonly hasColon: boolean;
  /** Absent where a mistake has been reported. */
  readonly value: ValueNode | undefined;
}

/** The schema itself is nine levels deep, lists included. */
export const MAX_DEPTH = 32;

const CLOSERS: Readonly<Record<string, string>> = { "{": "}", "<": ">", "[": "]" };

/** Reads protobuf's text format without a schema. It reports a mistake and goes on after it. */
export function parseEntries(tokens: Tokens, report: ReportDiagnostic): FieldNode[] {
  return new Parser(tokens, report).file();
}

class Parser {
  readonly #tokens: Tokens;
  readonly #report: ReportDiagnostic;
  /** The brackets that would close what is open, outermost first. */
  #closers = "";
  #gaveUp = false;

  constructor(tokens: Tokens, report: ReportDiagnostic) {
    this.#tokens = tokens;
    this.#report = report;
  }

  file(): FieldNode[] {
    const first = this.#tokens.peek();
    if (!isSymbol(first, "{")) return this.#entries();
    this.#report(
      first,
      "the file starts with '{', like JSON",
      "write protobuf text, such as max_batch_size: 8",
    );
    return [];
  }

  #atClose(): boolean {
    const token = this.#tokens.peek();
    return this.#gaveUp || token.kind === "end" || isSymbol(token, this.#closers);
  }

  /** A value is never followed by these symbols. */
  #atField(): boolean {
    return this.#tokens.peek().kind === "word" && isSymbol(this.#tokens.peek(1), ":{[<");
  }

  #entries(): FieldNode[] {
    const entries: FieldNode[] = [];
    while (!this.#atClose()) {
      const token = this.#tokens.peek();
      if (token.kind === "word") entries.push(this.#entry());
      else this.#skipStray(token, "a field name");
      if (!this.#tokens.accept(",")) this.#tokens.accept(";");
    }
    return entries;
  }

  #entry(): FieldNode {
    const name = this.#tokens.next();
    const hasColon = this.#tokens.accept(":");
    const missing = !startsValue(this.#tokens.peek()) || this.#atField();
    if (missing) this.#report(name, `${quote(name.text)} has no value`);
    return { name: name.text, at: name, hasColon, value: missing ? undefined : this.#value() };
  }

  #skipStray(token: Token, expected: string): void {
    if (token.kind !== "bad") this.#report(token, `expected ${expected}, but found ${quote(token.text)}`);
    if (startsValue(token)) this.#value();
    else this.#tokens.next();
    if (this.#tokens.accept(":") && startsValue(this.#tokens.peek())) this.#value();
  }

  #value(): ValueNode | undefined {
    const at = this.#tokens.next();
    if (at.kind === "word" || at.kind === "number") return { kind: at.kind, at, text: at.text };
    if (at.kind === "string") return this.#string(at);
    if (at.kind === "bad") return undefined;
    return at.text === "-" ? this.#negative(at) : this.#bracketed(at);
  }

  /** Neighbouring literals are one string. */
  #string(at: Token): ScalarNode {
    const parts = [at];
    while (this.#tokens.peek().kind === "string") parts.push(this.#tokens.next());
    return { kind: "string", at, bytes: Buffer.concat(parts.flatMap((part) => part.bytes ?? [])) };
  }

  #negative(at: Token): ScalarNode | undefined {
    const { kind } = this.#tokens.peek();
    if (kind === "number" || (kind === "word" && !this.#atField())) {
      return { kind, at, text: `-${this.#tokens.next().text}` };
    }
    this.#report(at, "a number must follow '-'");
    return undefined;
  }

  #bracketed(at: Token): BlockNode | ListNode | undefined {
    if (this.#closers.length === MAX_DEPTH) {
      this.#report(at, `brackets are nested more than ${MAX_DEPTH} deep`);
      this.#gaveUp = true;
      return undefined;
    }
    const closer = CLOSERS[at.text] ?? "";
    this.#closers += closer;
    const value: BlockNode | ListNode =
      closer === "]"
        ? { kind: "list", at, items: this.#items() }
        : { kind: "block", at, entries: this.#entries() };
    this.#closers = this.#closers.slice(0, -1);
    if (!this.#tokens.accept(closer) && !this.#gaveUp) {
      const { kind, line } = this.#tokens.peek();
      const place = kind === "end" ? "the end of the file" : `what follows on line ${line}`;
      this.#report(at, `this '${at.text}' is never closed`, `add '${closer}' before ${place}`);
    }
    return value;
  }

  #items(): ValueNode[] {
    const items: ValueNode[] = [];
    if (this.#atField() && isSymbol(this.#tokens.peek(1), ":")) {
      const at = this.#tokens.peek();
      this.#report(at, "fields cannot stand directly in a list", "put '{' and '}' around them");
      return [{ kind: "block", at, entries: this.#entries() }];
    }
    const ended = (): boolean => this.#atClose() || this.#atField();
    while (!ended()) {
      const token = this.#tokens.peek();
      if (!startsValue(token)) {
        this.#skipStray(token, "a value");
        continue;
      }
      const item = this.#value();
      if (item) items.push(item);
      const after = this.#tokens.peek();
      if (this.#tokens.accept(",")) {
        if (isSymbol(this.#tokens.peek(), "]"))
          this.#report(after, "a list cannot end with ','", "remove it");
      } else if (item && !ended() && startsValue(after) && after.kind !== "bad") {
        this.#report(after, "a ',' is missing before this item of the list");
      }
    }
    return items;
  }
}

function startsValue(token: Token): boolean {
  return token.kind !== "end" && (token.kind !== "symbol" || isSymbol(token, "{[<-"));
}
