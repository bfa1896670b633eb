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
/** Data that packs well gives no output for a long time, so progress is also told by the input. */
const SLICE_BYTES = 1024 * 1024;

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
export async function compress(
  message: Payload,
  { encoding, level }: Compression,
  progressed: () => void,
): Promise<Payload> {
  const packer = (encoding === "gzip" ? createGzip : createDeflate)({ level, chunkSize: CHUNK_BYTES });
  for (const piece of piecesOf(slice(message, PREFIX_BYTES, message.length))) {
    for (let at = 0; at < piece.length; at += SLICE_BYTES)
      packer.write(piece.subarray(at, at + SLICE_BYTES), progressed);
  }
  const packed = await outputOf(packer, progressed);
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
  for (const piece of piecesOf(bytes)) unpacker.write(piece);
  try {
    return await outputOf(unpacker, grow);
  } catch (error) {
    if (!(error instanceof Error && "errno" in error)) throw error;
    throw new RpcError("INTERNAL", `the request is not valid ${encoding} data: ${messageOf(error)}.`);
  }
}

/** zlib works on the thread pool. Leaving the loop early destroys the stream. */
async function outputOf(zlib: Transform, grow: (bytes: number) => void): Promise<Payload> {
  zlib.end();
  const pieces: Buffer[] = [];
  for await (const piece of zlib as AsyncIterable<Buffer>) {
    grow(piece.length);
    pieces.push(piece);
  }
  return payloadOf(pieces);
}
