import { bit, END, hasWord, LOWER_E, MINUS, PLUS, POINT, UPPER_E, viewOf, ZERO } from "./characters.ts";
import { FOUR_ZEROS, notDigits, valueOfFour } from "./four-digits.ts";

/** Enough to spell out any double in full. */
const MAX_NUMBER_BYTES = 1100;

const POWERS_OF_TEN = Float64Array.from({ length: 309 }, (_, exponent) => Number(`1e${exponent}`));
const LAST_EXACT_POWER = 22;

/** Python writes the first two; Triton also reads the third. */
const WORDS = [
  ["NaN", Number.NaN],
  ["Infinity", Number.POSITIVE_INFINITY],
  ["Inf", Number.POSITIVE_INFINITY],
] as const;

/** Scans the numbers of one document. The fields describe the last one scanned. */
export class Decimal {
  /** The offset after the number. */
  end = 0;
  negative = false;
  /** The digits without their point. Exact if it is a safe integer. */
  significand = 0;
  /** Of ten. */
  exponent = 0;
  /** Written with no point and no exponent. */
  plain = false;
  /** NaN or an infinity, which `significand` then holds. */
  word = false;
  #start = 0;
  readonly #bytes: Buffer;
  readonly view: DataView;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
    this.view = viewOf(bytes);
  }

  /** False if no number starts here. */
  scan(start: number): boolean {
    const bytes = this.#bytes;
    const limit = Math.min(bytes.length, start + MAX_NUMBER_BYTES + 1);
    const negative = bytes[start] === MINUS;
    const first = start + bit(negative);
    this.#start = start;
    this.negative = negative;

    let at = first;
    let significand = 0;
    for (; at < limit; at++) {
      const digit = (bytes[at] as number) - ZERO;
      if (digit >>> 0 > 9) break;
      significand = significand * 10 + digit;
    }
    if (at === first) return this.#scanWord(first);
    if (at > first + 1 && bytes[first] === ZERO) return false;
    const wholeEnd = at;

    let exponent = 0;
    if (at < limit && bytes[at] === POINT) {
      for (at += 1; at + 4 <= limit; at += 4) {
        const four = fourDigits(this.view.getInt32(at, true));
        if (four < 0) break;
        significand = significand * 10_000 + four;
      }
      for (; at < limit; at++) {
        const digit = (bytes[at] as number) - ZERO;
        if (digit >>> 0 > 9) break;
        significand = significand * 10 + digit;
      }
      exponent = wholeEnd + 1 - at;
      if (exponent === 0) return false;
    }

    this.significand = significand;
    this.exponent = exponent;
    this.end = at;
    this.word = false;
    const next = at < limit ? bytes[at] : END;
    if ((next === LOWER_E || next === UPPER_E) && !this.#scanExponent(at + 1, limit)) return false;
    this.plain = this.end === wholeEnd;
    return this.end - start <= MAX_NUMBER_BYTES;
  }

  /** Within one part in 2^43, or else NaN or an infinity, wherever a float32 can tell. */
  estimate(): number {
    const { significand, exponent } = this;
    const power = POWERS_OF_TEN[Math.abs(exponent)] ?? Number.NaN;
    const size = exponent < 0 ? significand / power : significand * power;
    return size * (1 - 2 * bit(this.negative)); // Signs are random, so a branch would be slow.
  }

  /** The nearest double. */
  double(): number {
    const exactParts =
      this.significand <= Number.MAX_SAFE_INTEGER && Math.abs(this.exponent) <= LAST_EXACT_POWER;
    return exactParts || this.word ? this.estimate() : Number(this.#text());
  }

  /**
   * The value itself if a double holds it, or else its neighbour whose last bit is odd. Rounding that to
   * a narrower type gives what rounding the digits would, which the nearest double does not always.
   */
  oddDouble(): number {
    const nearest = this.double();
    const whole = this.exponent === 0 && this.significand <= Number.MAX_SAFE_INTEGER;
    if (whole || nearest === 0 || !Number.isFinite(nearest)) return nearest;
    const cell = Float64Array.of(Math.abs(nearest));
    const cellBits = new BigInt64Array(cell.buffer);
    const bits = cellBits[0] as bigint;
    if (bits & 1n) return nearest;

    const twos = Number(bits >> 52n) - 1075;
    const tens = this.exponent;
    const fraction = BigInt.asUintN(52, bits) | (1n << 52n);
    const written = (this.#digits() * 10n ** BigInt(Math.max(tens, 0))) << BigInt(Math.max(-twos, 0));
    const held = (fraction * 10n ** BigInt(Math.max(-tens, 0))) << BigInt(Math.max(twos, 0));
    if (written === held) return nearest;
    cellBits[0] = written > held ? bits + 1n : bits - 1n;
    return Math.sign(nearest) * (cell[0] as number);
  }

  /** The exact value, if it is a whole number that is finite as a double. */
  integer(): bigint | undefined {
    if (this.significand === 0) return 0n;
    const size = Math.abs(this.double());
    if (!(size >= 1 && Number.isFinite(size))) return undefined;
    if (this.plain) return BigInt(size <= Number.MAX_SAFE_INTEGER ? this.estimate() : this.#text());
    const digits = this.negative ? -this.#digits() : this.#digits();
    const power = 10n ** BigInt(Math.abs(this.exponent));
    if (this.exponent >= 0) return digits * power;
    return digits % power === 0n ? digits / power : undefined;
  }

  #text(): string {
    return this.#bytes.toString("latin1", this.#start, this.end);
  }

  #digits(): bigint {
    return BigInt(this.#text().replace(/[-.]|e.*/gi, ""));
  }

  #scanExponent(start: number, limit: number): boolean {
    const bytes = this.#bytes;
    const sign = bytes[start];
    const first = sign === MINUS || sign === PLUS ? start + 1 : start;
    let at = first;
    let size = 0;
    for (; at < limit; at++) {
      const digit = (bytes[at] as number) - ZERO;
      if (digit >>> 0 > 9) break;
      size = Math.min(size * 10 + digit, 1_000_000);
    }
    this.exponent += sign === MINUS ? 0 - size : size;
    this.end = at;
    return at > first;
  }

  #scanWord(at: number): boolean {
    for (const [word, value] of WORDS) {
      if (!hasWord(this.#bytes, at, word)) continue;
      this.significand = value;
      this.exponent = 0;
      this.end = at + word.length;
      this.plain = false;
      this.word = true;
      return true;
    }
    return false;
  }
}

/** The value of four characters, first in the lowest byte, or -1 unless all are digits. */
function fourDigits(characters: number): number {
  const digits = characters ^ FOUR_ZEROS;
  return notDigits(digits) === 0 ? valueOfFour(digits) : -1;
}
