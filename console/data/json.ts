// JSON as the server speaks it: 64-bit integers are exact, 1.0 is not 1, and NaN is a bare word.

/** A number that JavaScript would not write back as it was. */
export class Literal {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }
}

/** A list of one value many times over. */
export class Fill {
  readonly value: unknown;
  readonly count: number;

  constructor(value: unknown, count: number) {
    this.value = value;
    this.count = count;
  }
}

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?Infinity|NaN|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/g;
const MARK = "\0literal";

export function numberOf(text: string): number | Literal {
  const value = Number(text);
  return Number.isFinite(value) && String(value) === text ? value : new Literal(text);
}

export function parseExact(text: string): unknown {
  const marked = text.replace(TOKEN, (token) =>
    token.startsWith('"') || typeof numberOf(token) === "number" ? token : JSON.stringify({ [MARK]: token }),
  );
  if (marked === text) return JSON.parse(text);
  return JSON.parse(marked, (_, value) => (value?.[MARK] === undefined ? value : new Literal(value[MARK])));
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;
}

/** How a language writes values. */
export interface Notation {
  /** "" puts everything on one line. */
  readonly indent: string;
  scalar(value: unknown): string;
  fill(item: string, count: number): string;
}

export const JSON_TEXT: Notation = {
  indent: "  ",
  scalar: (value) => (value instanceof Literal ? value.text : JSON.stringify(value)),
  fill: (item, count) => `[${Array(count).fill(item).join(",")}]`,
};

export const ONE_LINE: Notation = { ...JSON_TEXT, indent: "" };

const LINE_WIDTH = 72;

/** What is short stays on one line, and so does a list of scalars. */
export function write(value: unknown, notation: Notation, margin = ""): string {
  if (value instanceof Fill) return notation.fill(notation.scalar(value.value), value.count);
  const isList = Array.isArray(value);
  if (!isList && !isRecord(value)) return notation.scalar(value);
  const inner = margin + notation.indent;
  const members = isList
    ? value.map((item) => write(item, notation, inner))
    : Object.entries(value).map(([key, item]) => `${JSON.stringify(key)}: ${write(item, notation, inner)}`);
  const [open, close] = isList ? "[]" : "{}";
  const line = `${open}${members.join(", ")}${close}`;
  const fits = margin.length + line.length <= LINE_WIDTH && !line.includes("\n");
  if (fits || notation.indent === "" || (isList && !value.some(isRecord))) return line;
  return `${open}\n${inner}${members.join(`,\n${inner}`)}\n${margin}${close}`;
}
