import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import { promisify } from "node:util";
import { brotliDecompress, unzip } from "node:zlib";
import { flatten, type Payload, payloadOf } from "../../tensor/payload.ts";
import { type Backlog, MAX_MESSAGE_BYTES } from "../backlog.ts";

const INFLATERS: ReadonlyMap<
  string,
  (body: Buffer, options: { maxOutputLength: number }) => Promise<Buffer>
> = new Map([
  ["gzip", promisify(unzip)],
  ["deflate", promisify(unzip)],
  ["br", promisify(brotliDecompress)],
]);

/** A body that is kept as it goes by, for as long as it fits. Its owner releases it. */
export class KeptBody {
  readonly message: IncomingMessage;
  /** Where each piece ended, and when it came. */
  readonly times: { readonly end: number; readonly atUs: number }[] = [];
  readonly #backlog: Backlog;
  #pieces: Buffer[] | undefined = [];
  #taken = 0;

  constructor(message: IncomingMessage, backlog: Backlog, nowUs: () => number) {
    this.message = message;
    this.#backlog = backlog;
    let end = 0;
    message.on("data", (piece: Buffer) => {
      if (!this.#pieces) return;
      end += piece.length;
      const taken = end <= MAX_MESSAGE_BYTES ? backlog.take(piece.length) : 0;
      if (taken === 0) return this.release();
      this.#taken += taken;
      this.#pieces.push(piece);
      this.times.push({ end, atUs: nowUs() });
    });
  }

  get fits(): boolean {
    return this.#pieces !== undefined;
  }

  get isWhole(): boolean {
    return this.message.complete && this.message.readableLength === 0;
  }

  get headers(): IncomingHttpHeaders {
    return this.message.headers;
  }

  get isEncoded(): boolean {
    return this.#encoding !== "identity";
  }

  async inflated(): Promise<Payload> {
    const body = payloadOf(this.#pieces ?? []);
    if (!this.isEncoded) return body;
    const inflate = INFLATERS.get(this.#encoding);
    if (!inflate) throw new Error("its Content-Encoding is unknown");
    return await inflate(flatten(body), { maxOutputLength: MAX_MESSAGE_BYTES });
  }

  release(): void {
    this.#backlog.release(this.#taken);
    this.#taken = 0;
    this.#pieces = undefined;
  }

  get #encoding(): string {
    return this.headers["content-encoding"]?.trim().toLowerCase() || "identity";
  }
}
