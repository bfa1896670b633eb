/** Up to here a loop beats a call into native code. */
export const SHORT_TEXT_BYTES = 32;

const REMEMBERED = 512;

/** A memo, and so no state that anyone can observe. */
const remembered: string[] = new Array(REMEMBERED).fill("");

/** Decodes UTF-8. Requests repeat the same few names, which this then neither decodes nor allocates. */
export function textOf(bytes: Buffer, start: number, end: number): string {
  const length = end - start;
  if (length > SHORT_TEXT_BYTES) return bytes.toString("utf8", start, end);
  let hash = 0;
  let bits = 0;
  for (let at = start; at < end; at++) {
    const byte = bytes[at] as number;
    hash = (Math.imul(hash, 31) + byte) | 0;
    bits |= byte;
  }
  if (bits >= 0x80) return bytes.toString("utf8", start, end);

  const slot = hash & (REMEMBERED - 1);
  const known = remembered[slot] as string;
  let same = known.length === length;
  for (let index = 0; same && index < length; index++)
    same = known.charCodeAt(index) === bytes[start + index];
  if (same) return known;
  const text = bytes.toString("latin1", start, end);
  remembered[slot] = text;
  return text;
}
