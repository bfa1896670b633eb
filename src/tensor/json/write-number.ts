import { LOWER_E, MINUS, POINT, ZERO } from "./characters.ts";

// Each function writes at `start`, and returns the offset after what it wrote.

/** No number takes more. */
export const MAX_WRITTEN_BYTES = 32;

const BILLION = 1_000_000_000;

export function writeAscii(out: Uint8Array, start: number, text: string): number {
  for (let index = 0; index < text.length; index++) out[start + index] = text.charCodeAt(index);
  return start + text.length;
}

/** A safe integer. */
export function writeInteger(out: Uint8Array, start: number, value: number): number {
  let at = start;
  if (value < 0) out[at++] = MINUS;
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
export function writeFloat32(out: Uint8Array, start: number, bits: number): number {
  const field = (bits >> 23) & 0xff;
  const fraction = bits & 0x7fffff;
  if (field === 0xff && fraction !== 0) return writeAscii(out, start, "NaN");
  out[start] = MINUS; // Overwritten if there is no sign. Signs are random, so a branch would be slow.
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
  let digits = rounded + +(ten >= low) * (ten - rounded); // Either is as likely, so a branch would be slow.
  if (digits < low) {
    digits = (value * 10 + 0.5) | 0;
    tens -= 1;
  }
  if (tens < 0 && tens > -FRACTION_DIGITS) return writeFraction(out, at, digits, -tens);
  for (; digits % 10 === 0; tens += 1) digits = (digits / 10) | 0;
  return writeScaled(out, at, digits, tens);
}

const FRACTION_DIGITS = 12;
const POWERS = Float64Array.from({ length: FRACTION_DIGITS + 1 }, (_, tens) => Number(`1e${tens}`));
const TWO_DIGITS = Uint16Array.from(
  { length: 100 },
  (_, n) => (ZERO + ((n / 10) | 0)) | ((ZERO + (n % 10)) << 8),
);

/** digits ÷ 10^places, the common case. It writes a fixed number of digits, and keeps those that count. */
function writeFraction(out: Uint8Array, start: number, digits: number, places: number): number {
  const unit = POWERS[places] as number;
  const whole = (digits / unit) | 0;
  let point = start + 1;
  if (whole < 10) out[start] = ZERO + whole;
  else point = writeDigits(out, start, whole, digitCount(whole));
  out[point] = POINT;
  const fraction = (digits - whole * unit) * (POWERS[FRACTION_DIGITS - places] as number);
  const first = (fraction / 1e8) | 0;
  const rest = (fraction - first * 1e8) | 0;
  const second = (rest / 10_000) | 0;
  writeFour(out, point + 1, first);
  writeFour(out, point + 5, second);
  writeFour(out, point + 9, rest - second * 10_000);
  let last = point + places;
  last -= +(out[last] === ZERO) & +(places > 1);
  while (out[last] === ZERO && last > point + 1) last -= 1;
  return last + 1;
}

function writeFour(out: Uint8Array, at: number, value: number): void {
  const hundreds = (value / 100) | 0;
  const first = TWO_DIGITS[hundreds] as number;
  const second = TWO_DIGITS[value - hundreds * 100] as number;
  out[at] = first;
  out[at + 1] = first >> 8;
  out[at + 2] = second;
  out[at + 3] = second >> 8;
}

/** digits × 10^tens. */
function writeScaled(out: Uint8Array, start: number, digits: number, tens: number): number {
  const count = digitCount(digits);
  const whole = count + tens;
  if (whole < -4 || whole > 9) {
    const end = count > 1 ? writePointed(out, start, digits, count, 1) : writeDigits(out, start, digits, 1);
    out[end] = LOWER_E;
    return writeInteger(out, end + 1, whole - 1);
  }
  if (tens < 0) return writePointed(out, start, digits, Math.max(count, 1 - tens), Math.max(whole, 1));
  const end = writeDigits(out, writeDigits(out, start, digits, count), 0, tens);
  return writeAscii(out, end, ".0");
}

/** `count` digits, with a point after the first `whole` of them. */
function writePointed(out: Uint8Array, start: number, digits: number, count: number, whole: number): number {
  const end = writeDigits(out, start + 1, digits, count);
  for (let at = start; at < start + whole; at++) out[at] = out[at + 1] as number;
  out[start + whole] = POINT;
  return end;
}

/** Exactly `count` digits, with leading zeros. */
function writeDigits(out: Uint8Array, start: number, digits: number, count: number): number {
  let rest = digits;
  let at = start + count;
  for (; at > start + 1; at -= 2) {
    const above = (rest / 100) | 0;
    const pair = rest - above * 100;
    const first = (pair / 10) | 0;
    out[at - 2] = ZERO + first;
    out[at - 1] = ZERO + pair - first * 10;
    rest = above;
  }
  if (at > start) out[start] = ZERO + rest;
  return start + count;
}

function digitCount(digits: number): number {
  if (digits < 10_000) return 1 + Number(digits > 9) + Number(digits > 99) + Number(digits > 999);
  const beyond = Number(digits > 99_999) + Number(digits > 999_999) + Number(digits > 9_999_999);
  return 5 + beyond + Number(digits > 99_999_999);
}
