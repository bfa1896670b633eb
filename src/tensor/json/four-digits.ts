// Four characters at a time, in one integer whose lowest byte is the first.

/** An exclusive or with this turns digits into their values. */
export const FOUR_ZEROS = 0x30303030;

/** Zero if all four are values of digits. Otherwise its lowest set bit lies in the first that is not. */
export function notDigits(values: number): number {
  return (values | (values + 0x06060606)) & 0xf0f0f0f0;
}

export function valueOfFour(values: number): number {
  const pairs = (Math.imul(values, 10) + (values >> 8)) & 0x00ff00ff;
  return (pairs & 0xff) * 100 + (pairs >> 16);
}
