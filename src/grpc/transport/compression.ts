import type { Transform } from "node:stream";
import { createDeflate, createGunzip, createGzip, createInflate } from "node:zlib";
import { messageOf } from "../../base/status.ts";
import { type Payload, payloadOf, piecesOf, slice } from "../../tensor/payload.ts";
import type { GrpcOptions } from "../options.ts";
import { RpcError } from "../status.ts";
import { PREFIX_BYTES, prefixOf } from "../wire/writer.ts";

const ENCODINGS = ["gzip", "deflate"] as const;
export type Encoding = (typeof ENCODINGS)[number];

export const ACCEPTED_ENCODINGS = ["identity", ...ENCODINGS].join(",");

export interface Compression {
  readonly encoding: Encoding;
  readonly level: number;
}

const LEVELS = { low: 1, medium: 6, high: 9 } as const;
const CHUNK_BYTES = 64 * 1024;

/** How to compress for a client that sent this grpc-accept-encoding, if at all. */
export function chooseCompression(
  setting: GrpcOptions["responseCompression"],
  accepted: unknown,
): Compression | undefined {
  if (setting === "none" || typeof accepted !== "string") return undefined;
  const offers = accepted.split(",").map((offer) => offer.trim());
  const encoding = ENCODINGS.find((known) => offers.includes(known));
  return encoding && { encoding, level: LEVELS[setting] };
}

/** Takes and gives a message with its prefix. Nothing reads `message` once this has settled. */
export async function compress(message: Payload, { encoding, level }: Compression): Promise<Payload> {
  const packer = (encoding === "gzip" ? createGzip : createDeflate)({ level, chunkSize: CHUNK_BYTES });
  const packed = await transform(packer, slice(message, PREFIX_BYTES, message.length), () => {});
  return payloadOf([prefixOf(packed.length, true), ...piecesOf(packed)]);
}

/** `grow` hears of each piece before it is kept, and throws to stop. */
export async function inflate(
  bytes: Payload,
  encoding: unknown,
  grow: (bytes: number) => void,
): Promise<Payload> {
  if (encoding === undefined || encoding === "identity") {
    throw new RpcError(
      "INTERNAL",
      "a message is marked as compressed, but grpc-encoding names no algorithm.",
    );
  }
  if (!ENCODINGS.includes(encoding as Encoding)) {
    throw new RpcError(
      "UNSUPPORTED",
      `this grpc-encoding is not supported. Use one of ${ACCEPTED_ENCODINGS}.`,
    );
  }
  const unpacker = (encoding === "gzip" ? createGunzip : createInflate)({ chunkSize: CHUNK_BYTES });
  try {
    return await transform(unpacker, bytes, grow);
  } catch (error) {
    if (!(error instanceof Error && "errno" in error)) throw error;
    throw new RpcError("INTERNAL", `the request is not valid ${encoding} data: ${messageOf(error)}.`);
  }
}

/** zlib works on the thread pool. Leaving the loop early destroys the stream. */
async function transform(zlib: Transform, input: Payload, grow: (bytes: number) => void): Promise<Payload> {
  for (const piece of piecesOf(input)) zlib.write(piece);
  zlib.end();
  const pieces: Buffer[] = [];
  for await (const piece of zlib as AsyncIterable<Buffer>) {
    grow(piece.length);
    pieces.push(piece);
  }
  return payloadOf(pieces);
}
