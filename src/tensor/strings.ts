import { flatten, type Payload } from "./payload.ts";

const LENGTH_BYTES = 4;

/** The data of a BYTES tensor. Text is written as UTF-8. */
export function packStrings(strings: readonly (string | Uint8Array)[]): Buffer {
  let size = 0;
  for (const string of strings) size += LENGTH_BYTES + Buffer.byteLength(string);
  const packed = Buffer.allocUnsafe(size);
  let at = 0;
  for (const string of strings) {
    const start = at + LENGTH_BYTES;
    const length = typeof string === "string" ? packed.write(string, start) : string.length;
    if (typeof string !== "string") packed.set(string, start);
    packed.writeUInt32LE(length, at);
    at = start + length;
  }
  return packed;
}

/** Views of the strings in well-formed data. */
export function unpackStrings(data: Payload): Buffer[] {
  const packed = flatten(data);
  const strings: Buffer[] = [];
  for (let at = 0; at < packed.length; ) {
    const start = at + LENGTH_BYTES;
    at = start + packed.readUInt32LE(at);
    strings.push(packed.subarray(start, at));
  }
  return strings;
}

/** How many strings the data holds, or undefined if the last is cut short. */
export function countStrings(data: Payload): number | undefined {
  const packed = flatten(data);
  let count = 0;
  let at = 0;
  while (at + LENGTH_BYTES <= packed.length) {
    at += LENGTH_BYTES + packed.readUInt32LE(at);
    count += 1;
  }
  return at === packed.length ? count : undefined;
}
