import { quote } from "../../base/status.ts";

const ESCAPE =
  /(\\(?:[0-7]{1,3}|[xX][\da-fA-F]{1,2}|u[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|.))/su;

const SIMPLE: Readonly<Record<string, string>> = {
  a: "\x07",
  b: "\b",
  f: "\f",
  n: "\n",
  r: "\r",
  t: "\t",
  v: "\v",
  "?": "?",
  "'": "'",
  '"': '"',
  "\\": "\\",
};

/** The bytes of a string literal, given without its quotes. Escapes may spell parts of a character. */
export function unescapeBytes(literal: string, complain: (offset: number, message: string) => void): Buffer {
  let offset = 0;
  const parts = literal.split(ESCAPE).map((part, index) => {
    const bytes = index % 2 === 0 ? Buffer.from(part) : escapedBytes(part);
    if (!bytes) complain(offset, `${quote(part)} is not a valid escape`);
    offset += part.length;
    return bytes ?? Buffer.alloc(0);
  });
  return Buffer.concat(parts);
}

function escapedBytes(sequence: string): Buffer | undefined {
  const letter = sequence.charAt(1);
  const digits = sequence.slice(2);
  const simple = SIMPLE[letter];
  if (simple) return Buffer.from(simple);
  if (/[0-7]/.test(letter)) return Buffer.of(Number.parseInt(sequence.slice(1), 8));
  if (!/^\\[xXuU]./.test(sequence)) return undefined;
  if (letter === "x" || letter === "X") return Buffer.of(Number.parseInt(digits, 16));
  const codes = digits.split("\\u").map((hex) => Number.parseInt(hex, 16));
  if (codes.some((code) => code > 0x10ffff)) return undefined;
  const text = String.fromCodePoint(...codes);
  return /\p{Surrogate}/u.test(text) ? undefined : Buffer.from(text);
}
