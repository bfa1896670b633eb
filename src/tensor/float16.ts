/** FP16 and BF16, held as their 16 bits. Narrowing rounds once, to the nearest, with ties to even. */

const SIGN = 0x8000;
const HALF_FRACTION_BITS = 10;
const HALF_BIAS = 15;
const BFLOAT_FRACTION_BITS = 7;
const BFLOAT_BIAS = 127;

/** Adding this and taking it away again rounds to a whole number, with ties to even. */
const ROUNDER = 2 ** 52;

/** A table, because `**` is slow. */
const POWER_RANGE = 140;
const POWERS_OF_TWO = Float64Array.from({ length: 2 * POWER_RANGE + 1 }, (_, at) => 2 ** (at - POWER_RANGE));

const scratch = new DataView(new ArrayBuffer(8));

export function halfToFloat(bits: number): number {
  return widen(bits, HALF_FRACTION_BITS, HALF_BIAS);
}

export function floatToHalf(value: number): number {
  return narrow(value, HALF_FRACTION_BITS, HALF_BIAS);
}

export function bfloatToFloat(bits: number): number {
  return widen(bits, BFLOAT_FRACTION_BITS, BFLOAT_BIAS);
}

export function floatToBfloat(value: number): number {
  return narrow(value, BFLOAT_FRACTION_BITS, BFLOAT_BIAS);
}

function powerOfTwo(exponent: number): number {
  return POWERS_OF_TWO[exponent + POWER_RANGE] as number;
}

function widen(bits: number, fractionBits: number, bias: number): number {
  const one = 1 << fractionBits;
  const fraction = bits & (one - 1);
  const biased = (bits & (SIGN - 1)) >> fractionBits;
  let size: number;
  if (biased === 2 * bias + 1) size = fraction === 0 ? Number.POSITIVE_INFINITY : Number.NaN;
  else if (biased === 0) size = fraction * powerOfTwo(1 - bias - fractionBits);
  else size = (one + fraction) * powerOfTwo(biased - bias - fractionBits);
  return bits & SIGN ? -size : size;
}

function narrow(value: number, fractionBits: number, bias: number): number {
  const infinity = (2 * bias + 1) << fractionBits;
  if (Number.isNaN(value)) return infinity | (1 << (fractionBits - 1));
  scratch.setFloat64(0, value);
  const top = scratch.getUint16(0);
  const sign = top & SIGN;
  const exponent = Math.max(((top ^ sign) >> 4) - 1023, 1 - bias);
  if (exponent > bias) return sign | infinity;
  const steps = Math.abs(value) * powerOfTwo(fractionBits - exponent) + ROUNDER - ROUNDER;
  // The leading bit of `steps` adds one to the exponent field, and so does a carry from the rounding.
  return sign | (((exponent + bias - 1) << fractionBits) + steps);
}
