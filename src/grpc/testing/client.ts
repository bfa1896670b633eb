import { once } from "node:events";
import type { ClientHttp2Session, ClientHttp2Stream } from "node:http2";
import { gunzipSync, inflateSync } from "node:zlib";
import { create, type DescMethod, fromBinary, toBinary } from "@bufbuild/protobuf";
import { STATUS } from "../status.ts";
import { prefixOf } from "../wire/writer.ts";

export const framed = (bytes: Uint8Array, compressed = false) =>
  Buffer.concat([prefixOf(bytes.length, compressed), bytes]);

export const serialized = ({ input }: DescMethod, fields: object) => toBinary(input, create(input, fields));

/** Polls the event loop: most of what a test waits for happens in the server, which has no events for it. */
export async function until(condition: () => unknown): Promise<void> {
  const patience = AbortSignal.timeout(30_000);
  while (!condition()) {
    if (patience.aborted) throw new Error(`gave up waiting for ${condition}`);
    await new Promise((resolve) => setTimeout(resolve, 1));
  }
}

/** One call, made with node:http2 and the generated code alone. */
export class TestRpc {
  readonly stream: ClientHttp2Stream;
  readonly messages = [];
  /** Headers and trailers together. */
  readonly headers: Record<string, string> = {};
  /** The name of the status, or RESET if none came. */
  readonly ended: Promise<{ code: string; message: string }>;
  readonly #method: DescMethod;
  #unread = Buffer.alloc(0);
  #later = [];
  #laterBytes = 0;

  constructor(session: ClientHttp2Session, method: DescMethod, headers = {}) {
    this.#method = method;
    this.stream = session.request({
      ":method": "POST",
      ":path": `/${method.parent.typeName}/${method.name}`,
      "content-type": "application/grpc",
      ...headers,
    });
    this.stream.on("response", (found) => Object.assign(this.headers, found));
    this.stream.on("trailers", (found) => Object.assign(this.headers, found));
    this.stream.on("data", (chunk) => this.#read(chunk));
    this.stream.on("error", () => {});
    this.ended = new Promise((resolve) => this.stream.on("close", () => resolve(this.#status())));
  }

  send(...requests: object[]): this {
    for (const request of requests) this.stream.write(framed(serialized(this.#method, request)));
    return this;
  }

  end(bytes?: Buffer): this {
    this.stream.end(bytes);
    return this;
  }

  /** A bare reset, as gRPC's libraries send it. `close` would end the request first. */
  cancel(): void {
    this.stream.destroy(new Error("cancelled"));
  }

  async code(): Promise<string> {
    return (await this.ended).code;
  }

  /** The only message of a call that must succeed. */
  async answer() {
    const { code, message } = await this.ended;
    if (code !== "OK" || this.messages.length !== 1) throw new Error(`${code}: ${message}`);
    return this.messages[0];
  }

  #status() {
    const [code = "RESET"] =
      Object.entries(STATUS).find(([, n]) => `${n}` === this.headers["grpc-status"]) ?? [];
    return { code, message: decodeURIComponent(this.headers["grpc-message"] ?? "") };
  }

  #read(chunk: Buffer): void {
    this.#later.push(chunk);
    this.#laterBytes += chunk.length;
    // Joining at every chunk would copy a large message hundreds of times.
    if (this.#unread.length >= 5 && this.#unread.length + this.#laterBytes < 5 + this.#unread.readUInt32BE(1))
      return;
    this.#unread = Buffer.concat([this.#unread, ...this.#later.splice(0)]);
    this.#laterBytes = 0;
    while (this.#unread.length >= 5 && this.#unread.length >= 5 + this.#unread.readUInt32BE(1)) {
      const end = 5 + this.#unread.readUInt32BE(1);
      const unpack = this.headers["grpc-encoding"] === "gzip" ? gunzipSync : inflateSync;
      const bytes = this.#unread.subarray(5, end);
      this.messages.push(fromBinary(this.#method.output, this.#unread[0] ? unpack(bytes) : bytes));
      this.#unread = this.#unread.subarray(end);
    }
  }
}

/** Once this resolves, the server has seen what was sent before, as far as flow control let it leave. */
export async function roundTrip(session: ClientHttp2Session): Promise<void> {
  if (session.connecting) await once(session, "connect");
  // A ping overtakes frames that wait in the same write, hence two.
  for (let ping = 0; ping < 2; ping++) await new Promise((resolve) => session.ping(resolve));
}
