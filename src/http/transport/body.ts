import { quote } from "../../base/status.ts";
import { EMPTY, type Payload, payloadOf } from "../../tensor/payload.ts";
import { looksLikeJson } from "./body-kind.ts";
import { ENCODINGS, inflate, isEncoding } from "./compression.ts";
import type { Exchange } from "./exchange.ts";
import { jsonTooLarge, tooLarge } from "./status.ts";

/** A piece costs some hundred bytes to keep, so a run of tiny ones is joined. */
const TINY_PIECE_BYTES = 1024;
const LONGEST_TINY_RUN = 1024;

/**
 * Collects the body, inflated, and passes it on unless the exchange has ended by then. Whatever `use`
 * throws becomes the answer.
 */
export function readBody(exchange: Exchange, limitBytes: number, use: (body: Payload) => void): void {
  const { request } = exchange;
  const encoding = request.headers["content-encoding"]?.toLowerCase() || "identity";
  if (encoding !== "identity" && !isEncoding(encoding)) {
    const known = ENCODINGS.join(", ");
    const message = `Unsupported compression type ${quote(encoding)}. Use one of: ${known}.`;
    exchange.refuse(501, message, ["Accept-Encoding", known]);
    return;
  }
  if (exchange.arrived) {
    use(EMPTY);
    return;
  }
  const declaredBytes = Number(request.headers["content-length"]);
  if (declaredBytes > limitBytes) {
    throw looksLikeJson(exchange)
      ? jsonTooLarge(declaredBytes, limitBytes)
      : tooLarge(`Request size of ${declaredBytes} bytes`, limitBytes);
  }

  let pieces: Buffer[] = [];
  let bytes = 0;
  let tinyRun = 0;

  function add(piece: Buffer): void {
    if (!exchange.open) return;
    try {
      bytes += piece.length;
      if (exchange.record) exchange.record.requestBytes = bytes;
      if (bytes > limitBytes) throw tooLarge("Request size", limitBytes);
      exchange.call.receive(piece.length, declaredBytes || undefined);
    } catch (thrown) {
      exchange.dropUpload(thrown);
      return;
    }
    pieces.push(piece);
    tinyRun = piece.length < TINY_PIECE_BYTES ? tinyRun + 1 : 0;
    if (tinyRun === LONGEST_TINY_RUN) {
      pieces.push(Buffer.concat(pieces.splice(-tinyRun)));
      tinyRun = 0;
    }
  }

  function end(): void {
    const body = payloadOf(pieces);
    pieces = [];
    exchange.arrived = true;
    if (!exchange.open) return;
    exchange.call.arrived();
    if (encoding === "identity") pass(body);
    else inflate(exchange, body, limitBytes).then(pass, (thrown) => exchange.fail(thrown));
  }

  function pass(body: Payload): void {
    try {
      if (exchange.open) use(body);
    } catch (thrown) {
      exchange.fail(thrown);
    }
  }

  exchange.dropBody = (): void => {
    pieces = [];
  };
  request.on("data", add).on("end", end);
  exchange.inviteBody();
}
