import { constants, type IncomingHttpHeaders } from "node:http2";
import { CODES, cancellation, messageOf, StatusError } from "../base/status.ts";
import type { CallControl } from "../contract/inference.ts";
import { STATUS } from "../grpc/status.ts";
import { Deframer } from "../grpc/transport/deframer.ts";
import { prefixOf } from "../grpc/wire/writer.ts";
import { flatten } from "../tensor/payload.ts";
import { type Channel, OverLimit, retryAfterMsOf } from "./channel.ts";

/** Protobuf's own limit. */
const MAX_MESSAGE_BYTES = 2 ** 31 - 1;

export interface RpcListener {
  /** What it throws ends the call. */
  message(bytes: Buffer): void;
  /** Once, last. */
  end(error: StatusError | undefined): void;
}

/** A gRPC call that sends one message and takes any number. */
export function startRpc(
  channel: Channel,
  method: string,
  request: Uint8Array,
  listener: RpcListener,
): CallControl {
  const stream = channel.request(method);
  const deframer = new Deframer(MAX_MESSAGE_BYTES);
  let said: IncomingHttpHeaders = {};
  let broken: unknown = "the connection closed during the call";
  let ended = false;

  function end(error: StatusError | undefined): void {
    if (ended) return;
    ended = true;
    if (!stream.closed) stream.close(constants.NGHTTP2_CANCEL);
    stream.resume();
    listener.end(error);
  }

  for (const event of ["response", "trailers"]) {
    stream.on(event, (headers: IncomingHttpHeaders) => {
      said = { ...said, ...headers };
    });
  }
  stream.on("data", (chunk: Buffer) => {
    if (ended || Number(said[":status"]) !== 200) return;
    try {
      deframer.push(chunk);
      for (let frame = deframer.next(); frame && !ended; frame = deframer.next()) {
        listener.message(flatten(frame.bytes));
      }
    } catch (fault) {
      const unreadable = `the server's answer cannot be read: ${messageOf(fault)}`;
      end(fault instanceof StatusError ? fault : new StatusError("INTERNAL", unreadable));
    }
  });
  stream.on("error", (error: Error) => {
    broken = error.cause ?? error;
  });
  stream.on("close", () => {
    const status = said["grpc-status"];
    if (status === "0" && stream.readableEnded && deframer.isEmpty) end(undefined);
    else if (status !== undefined && status !== "0")
      end(errorOf(Number(status), String(said["grpc-message"] ?? ""), retryAfterMsOf(said["retry-after"])));
    else if (channel.closed) end(new StatusError("CANCELLED", "the client was closed during the call"));
    else
      end(
        channel.lost(
          said[":status"] && Number(said[":status"]) !== 200 ? `HTTP status ${said[":status"]}` : broken,
        ),
      );
  });
  stream.end(Buffer.concat([prefixOf(request.length, false), request]));

  return {
    cancel: () => end(cancellation()),
    setPaused: (paused) => void (paused ? stream.pause() : stream.resume()),
  };
}

export function errorOf(status: number, encoded: string, retryAfterMs?: number): StatusError {
  const code = ([...CODES, "UNAUTHENTICATED", "PERMISSION_DENIED"] as const).find(
    (each) => STATUS[each] === status,
  );
  const message = encoded.replace(/(%[\da-f]{2})+/gi, (run) =>
    Buffer.from(run.replaceAll("%", ""), "hex").toString(),
  );
  if (code) return new StatusError(code, message);
  const text = `${message} (gRPC status ${status})`;
  return status === STATUS.RESOURCE_EXHAUSTED
    ? new OverLimit("UNKNOWN", text, retryAfterMs)
    : new StatusError("UNKNOWN", text);
}
