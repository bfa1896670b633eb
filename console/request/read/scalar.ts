import { Mistake, quote } from "../draft.ts";
import type { NumberType } from "../elements.ts";

const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const NUMBER = /^([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:e([+-]?\d+))?$/i;

/** A word as JSON of that type, with all its digits. */
export function scalarOf(written: string, datatype: NumberType): string {
  const word = written.trim().replace("−", "-");
  if (datatype === "BOOL") {
    if (/^(true|false|[01](\.0*)?)$/i.test(word)) return String(/^[t1]/i.test(word));
    throw new Mistake(`${quote(word)} is neither true nor false.`);
  }
  if (/^\([\d.,]+\)$/.test(word)) {
    throw new Mistake(
      `${quote(word)} may be a negative amount. Write it with a minus sign, or without brackets.`,
    );
  }
  return datatype.includes("INT") ? integerOf(word, datatype) : floatOf(word);
}

function floatOf(word: string): string {
  if (/^[+-]?nan$/i.test(word)) return "NaN";
  if (/^[+-]?inf(inity)?$/i.test(word)) return word.startsWith("-") ? "-Infinity" : "Infinity";
  const isJson = JSON_NUMBER.test(word);
  if (!isJson && !NUMBER.test(word)) throw new Mistake(`${quote(word)} is not a number.`);
  const value = Number(word);
  if (!Number.isFinite(value)) throw new Mistake(`${quote(word)} is too large.`);
  // Python would read "-0" as the integer 0.
  return Object.is(value, -0) ? "-0.0" : isJson ? word : String(value);
}

function integerOf(word: string, datatype: NumberType): string {
  if (/^[+-]?[1-9]\d{0,2}\.000$/.test(word)) {
    throw new Mistake(
      `${quote(word)} may be ${Number(word)} or ${Number(word) * 1000}. Leave the point out.`,
    );
  }
  const [found, sign, whole, fraction = "", exponent = "0"] = NUMBER.exec(word) ?? [];
  const digits = whole + fraction;
  const point = Math.min(Math.max((whole ?? "").length + Number(exponent), 0), digits.length + 30);
  if (!found || /[1-9]/.test(digits.slice(point))) throw new Mistake(`${quote(word)} is not a whole number.`);
  const value = BigInt(`${sign}0${digits.slice(0, point).padEnd(point, "0")}`);
  const bits = Number(datatype.replace(/\D+/, ""));
  if ((datatype.startsWith("U") ? BigInt.asUintN(bits, value) : BigInt.asIntN(bits, value)) !== value) {
    throw new Mistake(`${quote(word)} does not fit ${datatype}.`);
  }
  return String(value);
}
