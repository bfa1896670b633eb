import type { ToolChoice } from "./conversation.ts";
import { IncomingText, type Reading } from "./incoming-text.ts";
import type { ReasoningMarks } from "./reasoning.ts";
import type { CallSink, ToolSyntax } from "./tools/syntax.ts";

/** A piece of an answer. `call` begins a call to the tool that `text` names, and its `arguments` follow. */
export interface Part {
  readonly kind: "reasoning" | "text" | "call" | "arguments";
  readonly text: string;
}

/** What an answer may have beside text. */
export interface AnswerLayout {
  readonly reasoning?: ReasoningMarks | undefined;
  readonly tools?:
    | { readonly syntax: Pick<ToolSyntax, "opener" | "read">; readonly choice: ToolChoice }
    | undefined;
}

/** Takes a model's answer apart while it streams. What looks like a call but is none stays text. */
export class AnswerReader {
  calls = 0;
  readonly #text = new IncomingText();
  readonly #reading: Reading<void>;
  #parts: Part[] = [];
  /** White space that is kept back, since it is dropped if a mark follows. */
  #space = "";

  constructor(layout: AnswerLayout) {
    this.#reading = this.#read(layout);
  }

  push(piece: string, isLast: boolean): Part[] {
    this.#text.add(piece, isLast);
    this.#reading.next();
    const parts = this.#parts;
    this.#parts = [];
    return parts;
  }

  *#read({ reasoning, tools }: AnswerLayout): Reading<void> {
    if (reasoning) yield* this.#readReasoning(reasoning);
    if (!tools) return yield* this.#text.rest((piece) => this.#add("text", piece));
    const { syntax, choice } = tools;
    const emit = (piece: string): void => this.#addTrimmed("text", piece);
    if (syntax.opener === "") {
      yield* this.#readCalls(syntax, choice);
      yield* this.#text.rest(emit);
    } else {
      while (yield* this.#text.until(syntax.opener, emit)) {
        yield* this.#text.skip(syntax.opener);
        if (!(yield* this.#readCalls(syntax, choice))) emit(syntax.opener);
      }
    }
    if (this.calls === 0) this.#add("text", this.#space);
  }

  *#readReasoning({ open, close, otherwise = "", isOpen }: ReasoningMarks): Reading<void> {
    const text = this.#text;
    text.remember();
    yield* text.space();
    if (!((yield* text.skip(open)) || isOpen)) {
      text.rewind();
      yield* text.skip(otherwise);
      return;
    }
    text.forget();
    yield* text.space();
    yield* text.until(close, (piece) => this.#addTrimmed("reasoning", piece));
    this.#space = "";
    yield* text.skip(close);
    yield* text.space();
  }

  /** False if there was none, and then nothing has been read. */
  *#readCalls(syntax: Pick<ToolSyntax, "read">, { callable, allowsSeveral }: ToolChoice): Reading<boolean> {
    let isWanted = true;
    const sink: CallSink = {
      find: (name) => callable.find((tool) => tool.name === name),
      begin: (name) => {
        this.#text.forget();
        this.#space = "";
        isWanted = allowsSeveral || this.calls === 0;
        if (!isWanted) return;
        this.calls += 1;
        this.#parts.push({ kind: "call", text: name });
      },
      arguments: (piece) => this.#add("arguments", isWanted ? piece : ""),
    };
    this.#text.remember();
    yield* syntax.read(this.#text, sink);
    return !this.#text.rewind();
  }

  #addTrimmed(kind: Part["kind"], piece: string): void {
    const kept = piece.trimEnd();
    if (kept !== "") this.#add(kind, this.#space + kept);
    this.#space = (kept === "" ? this.#space : "") + piece.slice(kept.length);
  }

  #add(kind: Part["kind"], text: string): void {
    if (text !== "") this.#parts.push({ kind, text });
  }
}
