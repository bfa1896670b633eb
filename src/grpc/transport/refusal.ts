import type { AccessRecord } from "../../base/log-access.ts";
import { REQUEST_ID_HEADER } from "../../base/request-id.ts";
import { encodeHeaders } from "../../http2/hpack.ts";
import { ERROR } from "../../http2/protocol.ts";
import type { Stream } from "../../http2/stream.ts";
import { NotGrpc, type Trailers, trailersOf } from "../status.ts";
import type { StreamServer } from "./exchange.ts";
import { statusBlock } from "./outbox.ts";
import { endRecord } from "./record.ts";

/**
 * Answers a request that reaches no RPC. One that is not gRPC gets a text, and only when it has ended, since
 * plain HTTP clients may take an earlier answer for a failed upload.
 */
export class Refusal implements StreamServer {
  readonly #stream: Stream;
  readonly #requestId: string;
  readonly #reason: unknown;
  readonly #record: AccessRecord | undefined;
  #trailers: Trailers | undefined;
  #sentBytes = 0;
  #checks = 0;

  constructor(stream: Stream, requestId: string, reason: unknown, record: AccessRecord | undefined) {
    this.#stream = stream;
    this.#requestId = requestId;
    this.#reason = reason;
    this.#record = record;
    if (!(reason instanceof NotGrpc)) this.ended();
  }

  data(piece: Buffer): void {
    if (this.#record) this.#record.requestBytes += piece.length;
  }

  ended(): void {
    if (this.#trailers) return;
    const stream = this.#stream;
    const reason = this.#reason;
    this.#trailers = trailersOf(reason);
    if (!(reason instanceof NotGrpc)) {
      stream.end(statusBlock(this.#trailers, this.#requestId));
      return;
    }
    const head = { ":status": String(reason.httpStatus), "content-type": "text/plain" };
    stream.respond(encodeHeaders({ ...head, [REQUEST_ID_HEADER]: this.#requestId, ...this.#trailers }));
    if (stream.headers[":method"] !== "HEAD") stream.write(Buffer.from(`${reason.message}\n`), undefined);
    stream.end();
  }

  sent(bytes: number): void {
    this.#sentBytes += bytes;
  }

  aborted(): void {
    this.#trailers = undefined;
  }

  closed(): void {
    if (this.#record) endRecord(this.#record, this.#trailers, this.#sentBytes);
  }

  drain(): void {
    this.ended();
  }

  checkStall(): void {
    if (++this.#checks > 1) this.#stream.reset(ERROR.CANCEL);
  }
}
