import { randomInt } from "node:crypto";
import { anyOf } from "./any-of.ts";

/** Unicode keeps these characters for a program's own use. No prompt ever has this run of them, so no client can know it. */
const MARK = String.fromCharCode(...Array.from({ length: 12 }, () => 0xfdd0 + randomInt(32)));
const MAX_LITERALS = 16_384;
const ZERO_WIDTH_SPACE = "\u200b";

export interface Prompt {
  readonly text: string;
  /** The indices at which a control token's text was written by a client, not by the template. */
  readonly literal: readonly number[];
}

/** Follows the control tokens in clients' text through a template. */
export class LiteralMarker {
  readonly #anyControl: RegExp;

  constructor(controlTokens: readonly string[]) {
    this.#anyControl = anyOf(controlTokens);
  }

  /** A copy of a JSON value. The mark goes inside each token, so that the template cannot act on it either. */
  mark(json: unknown): unknown {
    let left = MAX_LITERALS;
    const markToken = (token: string): string => {
      if (--left < 0) throw new Error(`they spell out over ${MAX_LITERALS} of the model's special tokens`);
      return inside(token, MARK);
    };
    const copy = (value: unknown): unknown => {
      if (typeof value === "string") return value.replace(this.#anyControl, markToken);
      if (Array.isArray(value)) return value.map(copy);
      if (typeof value !== "object" || value === null) return value;
      return Object.fromEntries(Object.entries(value).map(([key, item]) => [copy(key), copy(item)]));
    };
    return copy(json);
  }

  unmark(rendered: string): Prompt {
    const pieces = rendered.split(MARK);
    let length = 0;
    const literal = pieces.slice(0, -1).map((piece) => {
      length += piece.length;
      return length - (Array.from(piece.slice(-2)).at(-1)?.length ?? 0);
    });
    return { text: pieces.join(""), literal };
  }
}

/** For a model that takes only text: an invisible character keeps its tokenizer from seeing each such token. */
export function withBrokenLiterals({ text, literal }: Prompt): string {
  const starts = [0, ...literal];
  return starts
    .map((start, at) => {
      const piece = text.slice(start, starts[at + 1]);
      return at === 0 ? piece : inside(piece, ZERO_WIDTH_SPACE);
    })
    .join("");
}

/** After the first character. */
function inside(text: string, added: string): string {
  const [first = ""] = text;
  return first + added + text.slice(first.length);
}
