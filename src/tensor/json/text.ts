import { invalid } from "../../base/status.ts";
import { Pace, SLICE_BYTES, type Steps } from "../../base/steps.ts";
import { type Payload, payloadOf, piecesOf, Rope } from "../payload.ts";

/** As `flatten`, in slices. */
export function* joined(payload: Payload): Steps<Buffer> {
  if (!(payload instanceof Rope)) return payload;
  const whole = Buffer.allocUnsafe(payload.length);
  const pace = new Pace();
  let at = 0;
  for (const piece of piecesOf(payload)) {
    whole.set(piece, at);
    at += piece.length;
    if (pace.due(piece.length)) yield;
  }
  return whole;
}

/** A document in one piece, as UTF-8 with no byte order mark. PowerShell saves UTF-16. */
export function* utf8Of(payload: Payload): Steps<Buffer> {
  const bytes = payload instanceof Rope ? yield* joined(payload) : payload;
  const encoding = encodingOf(bytes);
  if (encoding !== "utf-8") return yield* transcoded(bytes, encoding);
  return bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? bytes.subarray(3) : bytes;
}

export function encodingOf(document: Buffer): "utf-8" | "utf-16le" | "utf-16be" {
  if (document.length < 2) return "utf-8";
  const first = document[0];
  const second = document[1];
  // JSON starts with an ASCII character, so a zero beside it gives away UTF-16 that has no mark.
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return "utf-16le";
  return (first === 0xfe && second === 0xff) || (first === 0 && second !== 0) ? "utf-16be" : "utf-8";
}

function* transcoded(bytes: Buffer, encoding: string): Steps<Buffer> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  const pieces: Buffer[] = [];
  for (let at = 0; at < bytes.length; at += SLICE_BYTES) {
    const stream = at + SLICE_BYTES < bytes.length;
    try {
      pieces.push(Buffer.from(decoder.decode(bytes.subarray(at, at + SLICE_BYTES), { stream })));
    } catch {
      throw invalid("failed to parse the request JSON buffer: it is neither UTF-8 nor well-formed UTF-16");
    }
    if (stream) yield;
  }
  return yield* joined(payloadOf(pieces));
}
