import type { Clock } from "../../base/clock.ts";
import { type AccessLog, AccessRecord } from "../../base/log-access.ts";
import type { LogFields } from "../../base/log-format.ts";
import type { Headers } from "../../http2/header-list.ts";
import { OK, STATUS, type Trailers } from "../status.ts";

/** Gives a call, even one that is refused, an entry in the access log. */
export function beginRecord(
  { ":method": method, ":path": url, traceparent }: Headers,
  requestId: string,
  client: string | undefined,
  parts: { readonly log: AccessLog; readonly clock: Clock },
): AccessRecord {
  return new AccessRecord(parts, { requestId, protocol: "grpc", method, url, client, traceparent });
}

/** `trailers` is undefined if the call was cut off. */
export function codeOf(trailers: Trailers | undefined): number {
  return trailers === OK ? STATUS.OK : Number(trailers?.["grpc-status"] ?? STATUS.CANCELLED);
}

export function endRecord(
  record: AccessRecord,
  trailers: Trailers | undefined,
  sentBytes: number,
  breakdown?: LogFields,
): void {
  record.responseBytes = sentBytes;
  record.end(codeOf(trailers), trailers !== undefined, breakdown);
}
