import type { Transform } from "node:stream";
import { constants, createDeflate, createGzip, createUnzip } from "node:zlib";
import { invalid, messageOf, StatusError } from "../../base/status.ts";
import { type Payload, payloadOf, piecesOf } from "../../tensor/payload.ts";
import type { Exchange, HeaderList } from "./exchange.ts";
import { tooLarge } from "./status.ts";

const COMPRESSORS = { gzip: createGzip, deflate: createDeflate };

type Encoding = keyof typeof COMPRESSORS;

export const ENCODINGS = Object.keys(COMPRESSORS);

/** Most HTTP libraries ask for gzip unbidden, so it must cost little: no small answers, the fastest level. */
const SMALLEST_COMPRESSED_BYTES = 1024;
const ZLIB_OPTIONS = { level: constants.Z_BEST_SPEED, chunkSize: 64 * 1024 };

export function isEncoding(name: string): name is Encoding {
  return Object.hasOwn(COMPRESSORS, name);
}

/** Reads gzip and deflate alike. The inflated bytes take the place of the body in the budget. */
export async function inflate(exchange: Exchange, body: Payload, limitBytes: number): Promise<Payload> {
  const pieces: Buffer[] = [];
  let bytes = 0;
  try {
    for await (const piece of feed(createUnzip(ZLIB_OPTIONS), body)) {
      if (!exchange.open) break;
      bytes += piece.length;
      if (bytes > limitBytes) throw tooLarge("Decompressed data size", limitBytes);
      exchange.call.growTo(bytes);
      pieces.push(piece);
    }
  } catch (thrown) {
    if (thrown instanceof StatusError) throw thrown;
    throw invalid(`the body is not compressed as its Content-Encoding says: ${messageOf(thrown)}`);
  }
  return payloadOf(pieces);
}

/** Answers 200, in the encoding that the client likes best. */
export function sendNegotiated(exchange: Exchange, headers: HeaderList, body: Payload): void {
  const accepted = exchange.request.headers["accept-encoding"];
  const encoding = accepted && body.length >= SMALLEST_COMPRESSED_BYTES && preferredEncoding(`${accepted}`);
  if (!encoding) {
    exchange.send(200, headers, body);
    return;
  }
  // zlib reads the body on another thread, so its lease must outlast a client that leaves.
  const { lease } = exchange;
  exchange.lease = undefined;
  compress(body, encoding, () => exchange.call.client.sent(0))
    .finally(() => lease?.[Symbol.dispose]())
    .then((packed) =>
      exchange.send(200, [...headers, "Content-Encoding", encoding, "Vary", "Accept-Encoding"], packed),
    )
    .catch((thrown) => exchange.fail(thrown));
}

/** The first of those with the greatest weight. */
export function preferredEncoding(accepted: string): Encoding | undefined {
  let best = "identity";
  let bestWeight = 0;
  for (const offer of accepted.toLowerCase().replace(/\s/g, "").split(",")) {
    const [name = "", weight = "1"] = offer.split(";q=");
    if ((name === "identity" || isEncoding(name)) && Number(weight) > bestWeight) {
      best = name;
      bestWeight = Number(weight);
    }
  }
  return isEncoding(best) ? best : undefined;
}

async function compress(body: Payload, encoding: Encoding, progressed: () => void): Promise<Payload> {
  const pieces: Buffer[] = [];
  for await (const piece of feed(COMPRESSORS[encoding](ZLIB_OPTIONS), body)) {
    pieces.push(piece);
    progressed();
  }
  return payloadOf(pieces);
}

function feed(stream: Transform, input: Payload): AsyncIterable<Buffer> {
  for (const piece of piecesOf(input)) stream.write(piece);
  return stream.end();
}
