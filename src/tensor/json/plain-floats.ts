import { bit, COMMA, MINUS, POINT, SPACE, ZERO } from "./characters.ts";
import { FOUR_ZEROS, notDigits, valueOfFour } from "./four-digits.ts";

/** An offset in the text, and the index of the element that starts there. */
export interface Cursor {
  at: number;
  index: number;
}

/** An estimate rounds as the true value does if everything this near to it rounds alike. */
export const BELOW = 1 - 2 ** -40;
export const ABOVE = 1 + 2 ** -40;

const MOST_WHOLE_DIGITS = 8;
const MOST_FRACTION_DIGITS = 24;
/** More than is ever read for one number. */
const MARGIN_BYTES = 48;
const POWERS = Float64Array.of(1, 10, 100, 1000);
const INVERSES = Float64Array.from({ length: MOST_FRACTION_DIGITS + 4 }, (_, places) =>
  Number(`1e-${places}`),
);

/**
 * Reads FP32 elements as most clients write nearly all of them: a space at most, no exponent, and a comma.
 * It is three times as fast as the general reader, and stops before anything else for that one to judge.
 */
export function readPlainFloats(
  text: DataView,
  data: DataView,
  cursor: Cursor,
  stop: number,
  count: number,
): void {
  const lastStart = Math.min(stop, text.byteLength - MARGIN_BYTES);
  let { at: start, index } = cursor;
  for (; start < lastStart && index < count; index++) {
    let at = text.getUint8(start) === SPACE ? start + 1 : start;
    const negative = bit(text.getUint8(at) === MINUS); // Signs are random, so a branch would be slow.
    at += negative;
    let significand = text.getUint8(at++) - ZERO;
    if (significand >>> 0 > 9) break;
    for (let digits = 1; digits < MOST_WHOLE_DIGITS; digits++, at++) {
      const digit = text.getUint8(at) - ZERO;
      if (digit >>> 0 > 9 || significand === 0) break;
      significand = significand * 10 + digit;
    }

    let places = 0;
    if (text.getUint8(at) === POINT) {
      let values = text.getInt32(at + 1, true) ^ FOUR_ZEROS;
      for (; notDigits(values) === 0 && places < MOST_FRACTION_DIGITS; places += 4) {
        significand = significand * 10_000 + valueOfFour(values);
        values = text.getInt32(at + 5 + places, true) ^ FOUR_ZEROS;
      }
      const others = notDigits(values);
      const left = (31 - Math.clz32(others & -others)) >> 3;
      places += left;
      if (others === 0 || places === 0) break;
      significand = significand * (POWERS[left] as number) + valueOfFour((values << (24 - 8 * left)) << 8);
      at += 1 + places;
    }

    const estimate = significand * (INVERSES[places] as number) * (1 - 2 * negative);
    const value = Math.fround(estimate * BELOW);
    if (text.getUint8(at) !== COMMA || value !== Math.fround(estimate * ABOVE)) break;
    data.setFloat32(4 * index, value, true);
    start = at + 1;
  }
  cursor.at = start;
  cursor.index = index;
}
