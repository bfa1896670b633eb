import type { IncomingHttpHeaders } from "node:http";
import { invalid, quote } from "../../base/status.ts";
import type { HeaderList } from "../transport/exchange.ts";

/** How a message says where its JSON ends and its binary tensors begin. */
export interface Framing {
  /** Of a request. Undefined if all of it is JSON. */
  jsonBytes(headers: IncomingHttpHeaders, bodyBytes: number): number | undefined;
  /** Of an answer with binary tensors. */
  headers(jsonBytes: number): HeaderList;
}

export const JSON_LENGTH_HEADER = "Inference-Header-Content-Length";
const JSON_LENGTH_KEY = JSON_LENGTH_HEADER.toLowerCase();

export const HEADER_FRAMING: Framing = {
  jsonBytes(headers, bodyBytes) {
    const declared = headers[JSON_LENGTH_KEY]?.toString();
    return declared === undefined ? undefined : lengthOf(declared, bodyBytes, JSON_LENGTH_HEADER);
  },
  headers: (jsonBytes) => ["Content-Type", "application/octet-stream", JSON_LENGTH_HEADER, `${jsonBytes}`],
};

/** For the clouds, which drop headers that they do not know: the length is a parameter of the media type. */
export function contentTypeFraming(mediaType: string): Framing {
  const prefix = `${mediaType};json-header-size=`;
  return {
    jsonBytes(headers, bodyBytes) {
      const given = headers["content-type"] ?? "";
      const type = given.replace(/; +/, ";");
      if (type.startsWith(prefix)) return lengthOf(type.slice(prefix.length), bodyBytes, "json-header-size");
      if (!type.includes(mediaType)) return HEADER_FRAMING.jsonBytes(headers, bodyBytes);
      throw invalid(`expect MIME type for binary data starts with '${prefix}', got: ${quote(given)}`);
    },
    headers: (jsonBytes) => ["Content-Type", prefix + jsonBytes],
  };
}

function lengthOf(declared: string, bodyBytes: number, field: string): number {
  if (/^\d+$/.test(declared) && Number(declared) <= bodyBytes) return Number(declared);
  throw invalid(
    `inference header size should be in range (0, ${bodyBytes}), got: ${quote(declared)}. ` +
      `Set ${field} to the length of the JSON in bytes.`,
  );
}
