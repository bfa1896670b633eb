import { createHash } from "node:crypto";
import type { InferResponse, ParameterValue } from "../../contract/inference.ts";
import { piecesOf } from "../../tensor/payload.ts";
import type { Tensor } from "../../tensor/tensor.ts";

// An entry is a SHA-256 of its key and of the rest, the length of a JSON header, the header, and the outputs' bytes.
const DIGEST_BYTES = 32;
const LENGTH_BYTES = 4;

interface Header {
  readonly outputs: readonly (Omit<Tensor, "data"> & { readonly bytes: number })[];
  /** The name, the type and the value: JSON has no bigint, and no infinity. */
  readonly parameters: readonly (readonly [string, keyof typeof READERS, string])[];
}

const READERS = {
  boolean: (text: string): ParameterValue => text === "true",
  bigint: BigInt,
  number: Number,
  string: String,
};

/** Shares no memory with the response. */
export function encodeEntry(key: string, { outputs, parameters }: InferResponse): Buffer {
  const header = Buffer.from(
    JSON.stringify({
      outputs: outputs.map(({ name, datatype, shape, data }) => ({
        name,
        datatype,
        shape,
        bytes: data.length,
      })),
      parameters: Array.from(parameters, ([name, value]) => [name, typeof value, String(value)]),
    }),
  );
  const pieces = outputs.flatMap(({ data }) => piecesOf(data));
  const entry = Buffer.concat([Buffer.alloc(DIGEST_BYTES + LENGTH_BYTES), header, ...pieces]);
  entry.writeUInt32LE(header.length, DIGEST_BYTES);
  digestOf(key, entry).copy(entry);
  return entry;
}

/** Undefined for anything but a whole entry that was written under this key. The outputs are views of it. */
export function decodeEntry(key: string, entry: Buffer): InferResponse | undefined {
  if (!digestOf(key, entry).equals(entry.subarray(0, DIGEST_BYTES))) return undefined;
  let at = DIGEST_BYTES + LENGTH_BYTES;
  const take = (bytes: number): Buffer => {
    at += bytes;
    return entry.subarray(at - bytes, at);
  };
  try {
    const header: Header = JSON.parse(take(entry.readUInt32LE(DIGEST_BYTES)).toString());
    const outputs = header.outputs.map(({ bytes, ...tensor }) => ({ ...tensor, data: take(bytes) }));
    const parameters = new Map(header.parameters.map(([name, type, text]) => [name, READERS[type](text)]));
    return at === entry.length ? { outputs, parameters, error: undefined, lease: undefined } : undefined;
  } catch {
    return undefined;
  }
}

function digestOf(key: string, entry: Buffer): Buffer {
  return createHash("sha256").update(key).update(entry.subarray(DIGEST_BYTES)).digest();
}
