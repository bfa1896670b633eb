import { type Datatype, ELEMENT_BYTES } from "../datatype.ts";
import { bfloatToFloat, floatToBfloat, floatToHalf, halfToFloat } from "../float16.ts";
import { hasWord, viewOf } from "./characters.ts";
import type { Decimal } from "./decimal.ts";
import { ABOVE, BELOW, type Cursor, readPlainFloats } from "./plain-floats.ts";
import type { JsonReader } from "./reader.ts";

export const REFUSED = -1;

/** Turns the elements of one tensor from text into bytes. */
export interface Elements {
  /** What an element must be, for an error. */
  readonly wanted: string;
  /** The last `read` stopped inside a long element, and the next must go on with it. */
  readonly midway: boolean;
  /** Once every element has been read. */
  readonly data: Buffer;
  /** Stores the element that starts at `at`. Returns the offset after it, or REFUSED. */
  read(at: number, index: number): number;
  /** Stores the easy elements that come next, each with its comma, within both bounds. */
  readRun?(cursor: Cursor, stop: number, count: number): void;
}

export function fixedElements(reader: JsonReader, datatype: Datatype, data: Buffer): Elements {
  switch (datatype) {
    case "BOOL":
      return new Booleans(reader.bytes, data);
    case "FP16":
    case "BF16":
    case "FP32":
    case "FP64":
      return new Floats(reader.decimal, datatype, data);
    default:
      return new Integers(reader.decimal, datatype, data);
  }
}

class Booleans implements Elements {
  readonly wanted = "true or false";
  readonly midway = false;
  readonly data: Buffer;
  readonly #bytes: Buffer;

  constructor(bytes: Buffer, data: Buffer) {
    this.#bytes = bytes;
    this.data = data;
  }

  read(at: number, index: number): number {
    const value = hasWord(this.#bytes, at, "true");
    if (!value && !hasWord(this.#bytes, at, "false")) return REFUSED;
    this.data[index] = Number(value);
    return at + (value ? "true" : "false").length;
  }
}

class Floats implements Elements {
  readonly midway = false;
  readonly data: Buffer;
  readonly #decimal: Decimal;
  readonly #datatype: Datatype;
  readonly #view: DataView;

  constructor(decimal: Decimal, datatype: Datatype, data: Buffer) {
    this.#decimal = decimal;
    this.#datatype = datatype;
    this.#view = viewOf(data);
    this.data = data;
  }

  get wanted(): string {
    return `a number within the range of ${this.#datatype}, NaN, Infinity or -Infinity`;
  }

  read(at: number, index: number): number {
    const decimal = this.#decimal;
    if (!decimal.scan(at)) return REFUSED;
    const finite = this.#datatype === "FP32" ? this.#storeFloat32(index) : this.#storeOther(index);
    return finite || decimal.word ? decimal.end : REFUSED;
  }

  readRun(cursor: Cursor, stop: number, count: number): void {
    if (this.#datatype === "FP32") readPlainFloats(this.#decimal.view, this.#view, cursor, stop, count);
  }

  #storeFloat32(index: number): boolean {
    const estimate = this.#decimal.estimate();
    let value = Math.fround(estimate * BELOW);
    // The difference of two infinities is not zero either.
    if (value - Math.fround(estimate * ABOVE) !== 0) value = Math.fround(this.#decimal.oddDouble());
    this.#view.setFloat32(index * 4, value, true);
    return Number.isFinite(value);
  }

  #storeOther(index: number): boolean {
    const decimal = this.#decimal;
    if (this.#datatype === "FP64") {
      const value = decimal.double();
      this.#view.setFloat64(index * 8, value, true);
      return Number.isFinite(value);
    }
    const half = this.#datatype === "FP16";
    const narrow = half ? floatToHalf : floatToBfloat;
    const estimate = decimal.estimate();
    let bits = narrow(estimate * BELOW);
    if (!Number.isFinite(estimate) || bits !== narrow(estimate * ABOVE)) bits = narrow(decimal.oddDouble());
    this.#view.setUint16(index * 2, bits, true);
    return Number.isFinite(half ? halfToFloat(bits) : bfloatToFloat(bits));
  }
}

const TWO_TO_32 = 2 ** 32;

class Integers implements Elements {
  readonly midway = false;
  readonly data: Buffer;
  readonly #decimal: Decimal;
  readonly #view: DataView;
  readonly #elementBytes: number;
  readonly #least: number;
  /** One more than the greatest: a power of two, which a double holds exactly. */
  readonly #limit: number;

  constructor(decimal: Decimal, datatype: Datatype, data: Buffer) {
    this.#decimal = decimal;
    this.#view = viewOf(data);
    this.data = data;
    this.#elementBytes = ELEMENT_BYTES[datatype];
    const values = 256 ** this.#elementBytes;
    this.#least = datatype.startsWith("U") ? 0 : -values / 2;
    this.#limit = this.#least + values;
  }

  get wanted(): string {
    return `a whole number from ${BigInt(this.#least)} to ${BigInt(this.#limit) - 1n}`;
  }

  read(at: number, index: number): number {
    const decimal = this.#decimal;
    if (!decimal.scan(at)) return REFUSED;
    const value = decimal.estimate();
    if (decimal.plain && decimal.significand <= Number.MAX_SAFE_INTEGER) {
      if (value < this.#least || value >= this.#limit) return REFUSED;
      this.#store(index, value);
      return decimal.end;
    }
    const exact = decimal.integer();
    if (exact === undefined || exact < this.#least || exact >= this.#limit) return REFUSED;
    if (this.#elementBytes === 8) this.#view.setBigInt64(index * 8, exact, true);
    else this.#store(index, Number(exact));
    return decimal.end;
  }

  /** Signed and unsigned types wrap around to the same bits. */
  #store(index: number, value: number): void {
    const view = this.#view;
    const offset = index * this.#elementBytes;
    if (this.#elementBytes === 1) view.setInt8(offset, value);
    else if (this.#elementBytes === 2) view.setInt16(offset, value, true);
    else view.setInt32(offset, value, true);
    if (this.#elementBytes === 8) view.setInt32(offset + 4, Math.floor(value / TWO_TO_32), true);
  }
}
