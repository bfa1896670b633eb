// Reads the floating-point tensors of a safetensors file: the length of a JSON header, the header, and the data.
import { readFile } from "node:fs/promises";

export interface Weights {
  readonly shape: readonly number[];
  readonly data: Float32Array;
}

interface Entry {
  readonly dtype: string;
  readonly shape: readonly number[];
  readonly data_offsets: readonly [number, number];
}

const TYPES = new Map<string, { size: number; read(bytes: Buffer, at: number): number }>([
  ["F64", { size: 8, read: (bytes, at) => bytes.readDoubleLE(at) }],
  ["F32", { size: 4, read: (bytes, at) => bytes.readFloatLE(at) }],
  ["F16", { size: 2, read: (bytes, at) => widen(bytes.readUInt16LE(at), 10) }],
  ["BF16", { size: 2, read: (bytes, at) => widen(bytes.readUInt16LE(at), 7) }],
]);

export async function readSafetensors(path: string): Promise<Map<string, Weights>> {
  const file = await readFile(path);
  try {
    const start = 8 + Number(file.readBigUInt64LE(0));
    const { __metadata__: _, ...entries } = JSON.parse(file.toString("utf8", 8, start));
    const body = file.subarray(start);
    return new Map(Object.entries<Entry>(entries).map(([name, entry]) => [name, decode(name, entry, body)]));
  } catch (cause) {
    throw new Error(`'${path}' cannot be read as safetensors. Copy or download it again.`, { cause });
  }
}

function decode(name: string, { dtype, shape, data_offsets }: Entry, body: Buffer): Weights {
  const type = TYPES.get(dtype);
  if (!type) throw new Error(`${name} is ${dtype}, not one of ${[...TYPES.keys()].join(", ")}`);
  const bytes = body.subarray(...data_offsets);
  const length = shape.reduce((product, size) => product * size, 1);
  if (bytes.length !== length * type.size) throw new Error(`${name} does not have the size of its shape`);
  return { shape, data: new Float32Array(length).map((_, at) => type.read(bytes, at * type.size)) };
}

/** A float of 16 bits, of which `fractionBits` follow the sign and the exponent. */
function widen(bits: number, fractionBits: number): number {
  const top = 0x7fff >> fractionBits;
  const exponent = (bits >> fractionBits) & top;
  const fraction = (bits % 2 ** fractionBits) / 2 ** fractionBits;
  const sign = bits & 0x8000 ? -1 : 1;
  if (exponent === top) return fraction ? Number.NaN : sign * Number.POSITIVE_INFINITY;
  return sign * (exponent ? 1 + fraction : 2 * fraction) * 2 ** (exponent - (top >> 1));
}
