import { ConnectionError, ERROR } from "./protocol.ts";

/** The length of each byte's code, then of the end mark (RFC 7541, appendix B). The codes follow from these. */
export const CODE_BITS: readonly number[] = [
  13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28,
  28, 28, 28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 7,
  8, 15, 6, 12, 10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19,
  13, 14, 6, 15, 5, 6, 5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6, 6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13,
  28, 20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21,
  22, 23, 22, 23, 23, 24, 22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23,
  22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23, 26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25,
  19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25,
  25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26, 30,
];
const END_MARK = 256;

/** In the order of their codes: by length, then by value. */
const SYMBOLS = Uint16Array.from(CODE_BITS.keys()).sort(
  (a, b) => (CODE_BITS[a] as number) - (CODE_BITS[b] as number) || a - b,
);
const CODES_OF_LENGTH = Uint8Array.from(
  { length: 31 },
  (_, n) => CODE_BITS.filter((bits) => bits === n).length,
);

/** Gives one character for each byte. */
export function decodeHuffman(bytes: Buffer, start: number, end: number): string {
  const text = Buffer.allocUnsafe(Math.floor(((end - start) * 8) / 5));
  let length = 0;
  // Of the bits since the last symbol: how many, their rank among the codes so long, and the shorter codes.
  let bits = 0;
  let rank = 0;
  let shorter = 0;
  for (let at = start; at < end; at++) {
    const byte = bytes[at] as number;
    for (let shift = 7; shift >= 0; shift--) {
      rank = (rank << 1) | ((byte >> shift) & 1);
      const count = CODES_OF_LENGTH[++bits] as number;
      if (rank < count) {
        const symbol = SYMBOLS[shorter + rank] as number;
        if (symbol === END_MARK) throw new ConnectionError(ERROR.COMPRESSION, "a header holds the end mark");
        text[length++] = symbol;
        bits = rank = shorter = 0;
      } else {
        rank -= count;
        shorter += count;
      }
    }
  }
  const padding = (1 << bits) - 1;
  if (bits > 7 || ((bytes[end - 1] as number) & padding) !== padding) {
    throw new ConnectionError(ERROR.COMPRESSION, "a header's Huffman code is badly padded");
  }
  return text.toString("latin1", 0, length);
}
