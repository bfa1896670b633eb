import { bit, LOWER_E, MINUS, POINT, ZERO } from "./characters.ts";
import { FOUR_ZEROS } from "./four-digits.ts";

// Each function writes at `start`, and returns the offset after what it wrote.

/** No number takes more. */
export const MAX_WRITTEN_BYTES = 32;

const BILLION = 1_000_000_000;

export function writeAscii(out: DataView, start: number, text: string): number {
  for (let index = 0; index < text.length; index++) out.setUint8(start + index, text.charCodeAt(index));
  return start + text.length;
}

/** A safe integer. */
export function writeInteger(out: DataView, start: number, value: number): number {
  let at = start;
  if (value < 0) out.setUint8(at++, MINUS);
  const size = Math.abs(value);
  if (size < BILLION) return writeDigits(out, at, size | 0, digitCount(size | 0));
  const low = size % BILLION;
  const high = (size - low) / BILLION;
  return writeDigits(out, writeDigits(out, at, high | 0, digitCount(high | 0)), low | 0, 9);
}

/** A whole value keeps a point, so that a reader which has integers does not take it for one. */
export function doubleToJson(value: number): string {
  if (Object.is(value, -0)) return "-0.0";
  return Number.isInteger(value) && Math.abs(value) < 1e21 ? `${value}.0` : `${value}`;
}

// For each exponent field of a float32, the gap between neighbours is GAPS × 10^TENS, with GAPS in [1, 10).
const TWOS = Array.from({ length: 255 }, (_, field) => Math.max(field, 1) - 150);
const TENS = Int32Array.from(TWOS, (twos) => Math.floor(twos * Math.log10(2)));
const GAPS = Float64Array.from(TWOS, (twos, field) => 2 ** twos * Number(`1e${-(TENS[field] as number)}`));

/** More than the error of the arithmetic here, and than that of a reader which goes through a double. */
const MARGIN = 1e-6;

/** A float32, given as its bits, in nine digits or fewer that read back as the same value. */
export function writeFloat32(out: DataView, start: number, bits: number): number {
  const field = (bits >> 23) & 0xff;
  const fraction = bits & 0x7fffff;
  if (field === 0xff && fraction !== 0) return writeAscii(out, start, "NaN");
  out.setUint8(start, MINUS); // Overwritten if there is no sign. Signs are random, so a branch would be slow.
  const at = start + (bits >>> 31);
  if (field === 0xff) return writeAscii(out, at, "Infinity");
  if (field === 0 && fraction === 0) return writeAscii(out, at, "0.0");

  // Everything between `low` and `high` reads back as this value. At most one multiple of ten lies there.
  const gap = GAPS[field] as number;
  const value = (field === 0 ? fraction : fraction | 0x800000) * gap;
  const low = value - gap * (fraction === 0 ? 0.25 : 0.5) + MARGIN;
  const high = value + gap * 0.5 - MARGIN;
  let tens = TENS[field] as number;
  const rounded = (value + 0.5) | 0;
  const ten = (((high | 0) / 10) | 0) * 10;
  let digits = rounded + bit(ten >= low) * (ten - rounded); // Either is as likely, so a branch would be slow.
  if (digits < low) {
    digits = (value * 10 + 0.5) | 0;
    tens -= 1;
  }
  if (tens < 0 && tens > -FRACTION_DIGITS) return writeFraction(out, at, digits, -tens);
  for (; digits % 10 === 0; tens += 1) digits = (digits / 10) | 0;
  return writeScaled(out, at, digits, tens);
}

const FRACTION_DIGITS = 12;
const INVERSES = Float64Array.from({ length: FRACTION_DIGITS }, (_, places) => Number(`1e-${places}`));
/** The characters of 0000 to 9999, first in the highest byte. */
const FOUR_DIGITS = Int32Array.from({ length: 10_000 }, (_, value) => {
  let characters = FOUR_ZEROS;
  for (let rest = value, shift = 0; rest > 0; rest = (rest / 10) | 0, shift += 8)
    characters |= (rest % 10) << shift;
  return characters;
});
/** Keeps a product from falling just short of its last digit, and is too small to change that digit. */
const NUDGE = 0.01;

/** digits ÷ 10^places, the common case. It writes a fixed number of digits, and keeps those that count. */
function writeFraction(out: DataView, start: number, digits: number, places: number): number {
  let rest = (digits + NUDGE) * (INVERSES[places] as number);
  const whole = rest | 0;
  let point = start + 1;
  if (whole < 10) out.setUint8(start, ZERO + whole);
  else point = writeDigits(out, start, whole, digitCount(whole));
  out.setUint8(point, POINT);
  for (let written = 0; written < FRACTION_DIGITS; written += 4) {
    rest = (rest - (rest | 0)) * 10_000;
    out.setInt32(point + 1 + written, FOUR_DIGITS[rest | 0] as number);
  }
  let last = point + places;
  last -= bit(out.getUint8(last) === ZERO) & bit(places > 1);
  while (out.getUint8(last) === ZERO && last > point + 1) last -= 1;
  return last + 1;
}

/** digits × 10^tens. */
function writeScaled(out: DataView, start: number, digits: number, tens: number): number {
  const count = digitCount(digits);
  const whole = count + tens;
  if (whole < -4 || whole > 9) {
    const end = count > 1 ? writePointed(out, start, digits, count, 1) : writeDigits(out, start, digits, 1);
    out.setUint8(end, LOWER_E);
    return writeInteger(out, end + 1, whole - 1);
  }
  if (tens < 0) return writePointed(out, start, digits, Math.max(count, 1 - tens), Math.max(whole, 1));
  const end = writeDigits(out, writeDigits(out, start, digits, count), 0, tens);
  return writeAscii(out, end, ".0");
}

/** `count` digits, with a point after the first `whole` of them. */
function writePointed(out: DataView, start: number, digits: number, count: number, whole: number): number {
  const end = writeDigits(out, start + 1, digits, count);
  for (let at = start; at < start + whole; at++) out.setUint8(at, out.getUint8(at + 1));
  out.setUint8(start + whole, POINT);
  return end;
}

/** Exactly `count` digits, with leading zeros. */
function writeDigits(out: DataView, start: number, digits: number, count: number): number {
  let rest = digits;
  let at = start + count;
  for (; at > start + 1; at -= 2) {
    const above = (rest / 100) | 0;
    const pair = rest - above * 100;
    const first = (pair / 10) | 0;
    out.setUint8(at - 2, ZERO + first);
    out.setUint8(at - 1, ZERO + pair - first * 10);
    rest = above;
  }
  if (at > start) out.setUint8(start, ZERO + rest);
  return start + count;
}

function digitCount(digits: number): number {
  if (digits < 10_000) return 1 + bit(digits > 9) + bit(digits > 99) + bit(digits > 999);
  const beyond = bit(digits > 99_999) + bit(digits > 999_999) + bit(digits > 9_999_999);
  return 5 + beyond + bit(digits > 99_999_999);
}
