import type { Clock } from "../../base/clock.ts";
import { type AccessLog, AccessRecord } from "../../base/log-access.ts";
import type { Headers } from "../../http2/header-list.ts";
import { STATUS, type Trailers } from "../status.ts";

/** Gives a call, even one that is refused, an entry in the access log. */
export function beginRecord(
  { ":method": method, ":path": url, traceparent }: Headers,
  client: string | undefined,
  parts: { readonly log: AccessLog; readonly clock: Clock },
): AccessRecord {
  return new AccessRecord(parts, { protocol: "grpc", method, url, client, traceparent });
}

/** `trailers` is undefined if the call was cut off. */
export function endRecord(record: AccessRecord, trailers: Trailers | undefined, sentBytes: number): void {
  record.responseBytes = sentBytes;
  record.end(Number(trailers?.["grpc-status"] ?? STATUS.CANCELLED), trailers !== undefined);
}
