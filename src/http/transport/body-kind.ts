import { OPEN_BRACE } from "../../tensor/json/characters.ts";
import { encodingOf } from "../../tensor/json/text.ts";
import { flatten, type Payload, piecesOf, slice } from "../../tensor/payload.ts";
import type { Exchange } from "./exchange.ts";
import { isForm } from "./form.ts";

export type BodyKind = "json" | "form" | "file";

/** Every format of picture and sound has a byte by then that no text has. */
const HEAD_BYTES = 1024;
/** What curl and fetch send when they are told nothing, for JSON and files alike. */
const UNTELLING_TYPE = /^(application\/x-www-form-urlencoded|text\/plain|)\s*(;|$)/i;
const JSON_MEDIA_TYPE = /^[^;]*\bjson\b/i;

/** By the headers alone, for a body that is refused unread. */
export function looksLikeJson({ headers }: Exchange): boolean {
  const type = headers["content-type"] ?? "";
  const hasBinaryData = "inference-header-content-length" in headers;
  return JSON_MEDIA_TYPE.test(type) || (UNTELLING_TYPE.test(type) && !hasBinaryData);
}

/**
 * What starts as a JSON object is JSON, whatever its Content-Type. So is other text that has no telling
 * type: it is more likely a slip in JSON than a file, and should be told so.
 */
export function bodyKind(exchange: Exchange, body: Payload): BodyKind {
  if (piecesOf(body)[0]?.[0] === OPEN_BRACE) return "json";
  const type = exchange.headers["content-type"] ?? "";
  if (JSON_MEDIA_TYPE.test(type)) return "json";
  const head = flatten(slice(body, 0, Math.min(body.length, HEAD_BYTES)));
  const text = new TextDecoder(encodingOf(head)).decode(head, { stream: true });
  if (/^[ \t\r\n]*(\{|$)/.test(text)) return "json";
  if (isForm(exchange)) return "form";
  return UNTELLING_TYPE.test(type) && !/[^\P{Cc}\t\r\n]|\uFFFD/u.test(text) ? "json" : "file";
}
