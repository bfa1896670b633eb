// Values as JSON, Python, NumPy and PyTorch write them.
import { Mistake, quote } from "../draft.ts";
import { product, showShape } from "../port.ts";
import { isDue, type Steps } from "../steps.ts";
import type { Grid } from "./grid.ts";

export class Quoted {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }
}

/** A plain string is a bare word, such as a number. */
export type Node = string | Quoted | Node[] | Map<string, Node>;

const MOST_DEPTH = 32;
const WRAPPER = String.raw`(?:\w+\.)*(?:(?:as)?array|[tT]ensor|constant|(?:float|u?int)\d*|(?:bool|str|bytes)_?)\(`;
const START = new RegExp(String.raw`^\s*(?:[[({]|${WRAPPER})`);
const CALL = new RegExp(WRAPPER, "y");
const CALL_END = /(?:\s*,\s*\w+\s*=\s*(?:\([^()]*\)|<[^<>]*>|'[^']*'|"[^"]*"|[\w.]+))*\s*,?\s*\)/y;
const WORD = /[^\s,:[\](){}"']+(?![^\s,:\])}])/y;
const STRING = /b?(?:"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*')/sy;
const SPACE = /\s*/y;
const ESCAPE = /\\(?:x(\p{AHex}{2})|u(\p{AHex}{4})|U(\p{AHex}{8})|(.))/gsu;
const ESCAPED = new Map([..."nrtbfv\\/\"'"].map((letter, at) => [letter, "\n\r\t\b\f\v\\/\"'"[at]]));

export function looksLikeLiteral(text: string): boolean {
  return START.test(text);
}

/** Several values, as in JSON Lines, are a list. */
export function* parseLiteral(text: string): Steps<Node> {
  const nodes = yield* new Parser(text).items("", 0);
  return nodes.length === 1 ? (nodes[0] as Node) : nodes;
}

class Parser {
  readonly #text: string;
  #at = 0;
  #count = 0;

  constructor(text: string) {
    this.#text = text;
  }

  /** Up to the closing bracket, or to the end if that is "". */
  *items(close: string, depth: number): Steps<Node[]> {
    const start = this.#at;
    const items: Node[] = [];
    let commas = 0;
    let spaces = 0;
    let breaks = 0;
    while (this.#peek() !== close) {
      if (this.#peek() === ",") throw new Mistake(`A value is missing ${this.#where()}.`);
      items.push(this.#match(WORD) ?? (yield* this.#value(depth)));
      const end = this.#at;
      if (this.#take(",")) commas++;
      else if (this.#peek() !== close) {
        if (this.#text.slice(end, this.#at).includes("\n")) breaks++;
        else spaces++;
      }
      if (isDue(this.#count++)) yield;
    }
    const inside = (): string => this.#text.slice(start, this.#at);
    if (items.includes("...")) {
      throw new Mistake("'...' stands for values that were not printed. Use .tolist(), or a .npy file.");
    }
    if (close === ")" && typeof items[0] === "string" && /^[\d.,]*\d$/.test(inside())) {
      if (commas === 0 || /^\d{1,3}((,\d{3})+(\.\d+)?|(\.\d{3})*,\d\d)$/.test(inside())) {
        throw new Mistake(
          `${quote(`(${inside()})`)} may be a negative amount or a tuple. Write a minus sign, or square brackets.`,
        );
      }
    }
    if (
      commas > 0 &&
      (spaces > 0 || (breaks > 0 && typeof items[0] === "string" && /\d,\d/.test(inside())))
    ) {
      throw new Mistake(
        `${quote(inside())} has commas between some values only. Write decimals with a point.`,
      );
    }
    this.#at += close.length;
    return items;
  }

  *#value(depth: number): Steps<Node> {
    if (depth > MOST_DEPTH) throw new Mistake(`The brackets are more than ${MOST_DEPTH} deep.`);
    if (this.#take("[")) return yield* this.items("]", depth + 1);
    if (this.#take("(")) return yield* this.items(")", depth + 1);
    if (this.#take("{")) return yield* this.#members(depth + 1);
    if (this.#match(CALL)) {
      const value = yield* this.#value(depth + 1);
      return this.#match(CALL_END) ? value : this.#fail();
    }
    const string = this.#match(STRING);
    return string ? new Quoted(unquoted(string)) : (this.#match(WORD) ?? this.#fail());
  }

  *#members(depth: number): Steps<Node> {
    const members = new Map<string, Node>();
    while (!this.#take("}")) {
      const key = unquoted(this.#match(STRING) ?? this.#fail());
      if (members.has(key)) throw new Mistake(`The key ${quote(key)} is there twice.`);
      if (!this.#take(":")) this.#fail();
      members.set(key, yield* this.#value(depth));
      if (this.#peek() !== "}" && !this.#take(",")) this.#fail();
    }
    return members;
  }

  #peek(): string {
    this.#match(SPACE);
    return this.#text.charAt(this.#at);
  }

  #take(character: string): boolean {
    const found = this.#peek() === character;
    if (found) this.#at++;
    return found;
  }

  #match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#at;
    const found = pattern.exec(this.#text)?.[0];
    this.#at += found?.length ?? 0;
    return found;
  }

  #where(): string {
    return `at ${quote(this.#text.slice(this.#at, this.#at + 20))}`;
  }

  #fail(): never {
    throw new Mistake(this.#peek() ? `This cannot be read ${this.#where()}.` : "A bracket is not closed.");
  }
}

function unquoted(string: string): string {
  const isBytes = string.startsWith("b");
  const text = string.slice(isBytes ? 2 : 1, -1).replace(ESCAPE, (whole, x, u, wide, letter) => {
    const code = x ?? u ?? wide;
    return code ? String.fromCodePoint(Number.parseInt(code, 16)) : (ESCAPED.get(letter) ?? whole);
  });
  return isBytes
    ? utf8Of(
        Uint8Array.from(text, (byte) => byte.charCodeAt(0)),
        quote(string),
      )
    : text;
}

export function utf8Of(bytes: Uint8Array, what: string): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Mistake(`${what} is not text in UTF-8. Save it as that, or as a .npy file.`);
  }
}

/** An object may be a request that names the input, or a tensor with its `shape` and `data`. */
export function* gridOf(node: Node, input: string, wants: "texts" | "any"): Steps<Grid> {
  if (!(node instanceof Map)) return yield* flattened(node, wants);
  const tensors = [node.get("inputs") ?? node.get("outputs") ?? []]
    .flat()
    .filter((each) => each instanceof Map);
  const named = tensors.find((each) => (each.get("name") as Quoted | undefined)?.text === input);
  const inner = node.get(input) ?? named;
  if (inner !== undefined) {
    const grid = yield* gridOf(inner, input, wants);
    return { ...grid, notes: [`Took ${quote(input)} from the object.`] };
  }
  const [data, sizes] = [node.get("data"), node.get("shape")];
  if (data === undefined || !Array.isArray(sizes)) {
    throw new Mistake(
      `This object has no key ${quote(input)}, nor 'shape' and 'data'. Give the values alone.`,
    );
  }
  const [{ items }, shape] = [yield* flattened(data, wants), sizes.map(Number)];
  if (product(shape) === items.length) return { shape, items };
  throw new Mistake(`Its shape ${showShape(shape)} does not hold its ${items.length} values.`);
}

function* flattened(root: Node, wants: "texts" | "any"): Steps<Grid> {
  const shape: number[] = [];
  for (let node: Node | undefined = root; Array.isArray(node); node = node[0]) shape.push(node.length);
  const items: string[] = [];
  function add(node: Node): void {
    if (node instanceof Quoted) items.push(node.text);
    else if (typeof node === "string" && wants === "any") items.push(node);
    else if (typeof node === "string") throw new Mistake(`${quote(node)} has no quotes around it.`);
    else if (node instanceof Map) throw new Mistake("This list holds objects. Give the values alone.");
    else throw new Mistake("This list holds both values and lists.");
  }
  function* walk(node: Node, axis: number): Steps<void> {
    if (!Array.isArray(node)) throw new Mistake("This list holds both values and lists.");
    if (node.length !== shape[axis]) {
      throw new Mistake(
        `The rows differ in length: the first has ${shape[axis]}, and another ${node.length}.`,
      );
    }
    for (const child of node) {
      if (axis + 1 < shape.length) yield* walk(child, axis + 1);
      else {
        add(child);
        if (isDue(items.length)) yield;
      }
    }
  }
  if (shape.length === 0) add(root);
  else yield* walk(root, 0);
  return { shape, items };
}
