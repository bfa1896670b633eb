import type { IncomingHttpHeaders, ServerHttp2Stream } from "node:http2";
import type { Clock } from "../../base/clock.ts";
import { type AccessLog, AccessRecord } from "../../base/log-access.ts";
import { STATUS } from "../status.ts";

/** Gives a call, even one that is refused, an entry in the access log when its stream closes. */
export function recordCall(
  stream: ServerHttp2Stream,
  headers: IncomingHttpHeaders,
  client: string | undefined,
  parts: { readonly log: AccessLog; readonly clock: Clock },
): AccessRecord {
  const { ":method": method, ":path": url, traceparent } = headers;
  const record = new AccessRecord(parts, { protocol: "grpc", method, url, client, traceparent });
  stream.on("data", (chunk: Buffer) => {
    record.requestBytes += chunk.length;
  });
  stream.on("close", () => {
    const status = stream.sentTrailers?.["grpc-status"] ?? stream.sentHeaders?.["grpc-status"];
    record.end(Number(status ?? STATUS.CANCELLED), status !== undefined);
  });
  return record;
}
