import { isUtf8 } from "node:buffer";
import { type DescEnum, ScalarType } from "@bufbuild/protobuf";
import { quote } from "../../base/status.ts";
import type { ReportDiagnostic } from "../diagnostics.ts";
import { suggestValue } from "../suggest.ts";
import type { ValueNode } from "./syntax.ts";

export type ScalarValue = string | number | bigint | boolean;

const INTEGER_RANGES: Partial<Record<ScalarType, readonly [bigint, bigint]>> = {
  [ScalarType.INT32]: [-(2n ** 31n), 2n ** 31n - 1n],
  [ScalarType.UINT32]: [0n, 2n ** 32n - 1n],
  [ScalarType.INT64]: [-(2n ** 63n), 2n ** 63n - 1n],
  [ScalarType.UINT64]: [0n, 2n ** 64n - 1n],
};

const LONGEST_NUMBER = 400;

export function describeValue(value: ValueNode): string {
  if (value.kind === "block" || value.kind === "list") return `a ${value.kind}`;
  return value.kind === "string"
    ? `the string ${quote(Buffer.from(value.bytes).toString())}`
    : quote(value.text);
}

/** The value of the field `name`, or nothing once the reason has been reported. */
export function readScalar(
  name: string,
  type: ScalarType | DescEnum,
  value: ValueNode,
  report: ReportDiagnostic,
): ScalarValue | undefined {
  const refuse = (expected: string, fix?: string): undefined => {
    report(value.at, `'${name}' takes ${expected}, not ${describeValue(value)}`, fix);
    return undefined;
  };
  if (type === ScalarType.STRING) {
    if (value.kind !== "string") return refuse("a string", "text" in value ? "put it in quotes" : undefined);
    return isUtf8(value.bytes) ? Buffer.from(value.bytes).toString() : refuse("text in UTF-8");
  }
  const bare = "text" in value ? value.text : "";
  const result = readBare(type, bare);
  if (result !== undefined) return result;

  const written = value.kind === "string" ? Buffer.from(value.bytes).toString() : bare;
  const expected = expectation(type);
  if (readBare(type, written) !== undefined) return refuse(expected, "remove the quotes");
  if (written === "") return refuse(expected);
  if (typeof type === "object") return refuse(expected, suggestValue(written, type));
  const isPlaceholder = value.kind === "word" && type !== ScalarType.BOOL;
  return refuse(expected, isPlaceholder ? "if it is a template placeholder, fill it in" : undefined);
}

function expectation(type: ScalarType | DescEnum): string {
  if (typeof type === "object") return `a ${type.name} value`;
  if (type === ScalarType.BOOL) return "true or false";
  const range = INTEGER_RANGES[type];
  return range ? `a whole number from ${range[0]} to ${range[1]}` : "a number";
}

function readBare(type: ScalarType | DescEnum, text: string): ScalarValue | undefined {
  if (text.length > LONGEST_NUMBER) return undefined;
  if (type === ScalarType.FLOAT || type === ScalarType.DOUBLE) {
    const number = readFloat(text);
    return type === ScalarType.FLOAT && number !== undefined ? Math.fround(number) : number;
  }
  const integer = readInteger(text);
  if (typeof type === "object") {
    return type.values.find(({ name, number }) => name === text || BigInt(number) === integer)?.number;
  }
  if (type === ScalarType.BOOL) {
    if (integer === 1n || /^(true|True|t)$/.test(text)) return true;
    return integer === 0n || /^(false|False|f)$/.test(text) ? false : undefined;
  }
  const range = INTEGER_RANGES[type];
  if (integer === undefined || !range || integer < range[0] || integer > range[1]) return undefined;
  return type === ScalarType.INT64 || type === ScalarType.UINT64 ? integer : Number(integer);
}

function readInteger(text: string): bigint | undefined {
  const [, minus, digits] = /^(-?)(0x[\da-f]+|0[0-7]*|[1-9]\d*)$/i.exec(text) ?? [];
  if (digits === undefined) return undefined;
  const size = BigInt(/^0\d/.test(digits) ? `0o${digits}` : digits);
  return minus ? -size : size;
}

function readFloat(text: string): number | undefined {
  if (/^-?nan$/i.test(text)) return Number.NaN;
  if (/^-?inf(inity)?$/i.test(text)) return text.startsWith("-") ? -Infinity : Infinity;
  return /^-?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?f?$/i.test(text) ? Number.parseFloat(text) : undefined;
}
