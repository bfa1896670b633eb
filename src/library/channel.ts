import { type ClientHttp2Session, type ClientHttp2Stream, connect } from "node:http2";
import type { ClientOptions } from "../api/control.ts";
import { Deferred } from "../base/deferred.ts";
import { invalid, messageOf, quote, type StatusError, unavailable } from "../base/status.ts";

const MIB = 1024 * 1024;
const CONNECT_TIMEOUT_MS = 20_000;
/** Finds a peer that has vanished. gRPC's own pings would count against the client. */
const KEEPALIVE_MS = 60_000;

interface Connection {
  readonly session: ClientHttp2Session;
  /** Settles with the reason if the server never spoke HTTP/2. */
  readonly opened: Promise<StatusError | undefined>;
  streams: number;
}

/** The connection to one server. It is made anew when needed, and keeps the program alive only while in use. */
export class Channel {
  readonly #address: string;
  readonly #options: ClientOptions;
  /** The last is the one in use. Earlier ones finish their calls. */
  readonly #connections = new Set<Connection>();
  #current: Connection | undefined;
  #closed = false;

  constructor(address: string, options: ClientOptions) {
    if (!/^(\[[^\]]+\]|[^\s:/@?#]+):\d+$/.test(address) || !URL.canParse(`http://${address}`)) {
      throw invalid(`the address ${quote(String(address))} is not host:port, such as localhost:8001.`);
    }
    this.#address = address;
    this.#options = options;
  }

  get closed(): boolean {
    return this.#closed;
  }

  async open(): Promise<void> {
    const failure = await this.#connection().opened;
    if (failure) throw failure;
  }

  request(method: string): ClientHttp2Stream {
    if (this.#closed) throw unavailable("the client has been closed. Connect again.");
    const connection = this.#connection();
    const stream = connection.session.request({
      ...this.#options.headers,
      ":method": "POST",
      ":path": `/inference.GRPCInferenceService/${method}`,
      "content-type": "application/grpc",
      te: "trailers",
      // So that a stream's error comes with its code.
      triton_grpc_error: "true",
    });
    if (connection.streams++ === 0) connection.session.ref();
    stream.once("close", () => {
      if (--connection.streams === 0) connection.session.unref();
    });
    return stream;
  }

  lost(cause: unknown): StatusError {
    return unavailable(
      `no answer from ${this.#address}: ${messageOf(cause) || (cause as { code?: string }).code}. ` +
        "Check that the server runs, and that this is its gRPC port, usually 8001.",
    );
  }

  async close(): Promise<void> {
    this.#closed = true;
    const ends = Array.from(this.#connections, ({ session }) => {
      session.ref();
      session.destroy();
      return new Promise((resolve) => session.once("close", resolve));
    });
    await Promise.all(ends);
  }

  #connection(): Connection {
    const current = this.#current;
    if (current && !current.session.closed && !current.session.destroyed) return current;
    const { tls } = this.#options;
    const pem = Object.entries(tls ?? {}).map(([name, text]) => [name, text && Buffer.from(text)]);
    const session = connect(`${tls ? "https" : "http"}://${this.#address}`, {
      ...Object.fromEntries(pem),
      // In megabytes. The default refuses calls while large ones wait to leave.
      maxSessionMemory: 2 ** 32 - 1,
      // Also the most that a paused stream holds.
      settings: { initialWindowSize: 2 * MIB, maxFrameSize: MIB, enablePush: false },
    });
    const opened = new Deferred<StatusError | undefined>();
    const connection: Connection = { session, opened: opened.promise, streams: 0 };
    const late = setTimeout(() => session.destroy(new Error("it did not respond")), CONNECT_TIMEOUT_MS);
    void opened.promise.then(() => clearTimeout(late));
    session.once("connect", (_, socket) => {
      if (session.destroyed) return;
      socket.setKeepAlive(true, KEEPALIVE_MS);
      session.setLocalWindowSize(64 * MIB);
    });
    session.once("remoteSettings", () => {
      opened.resolve(undefined);
      if (connection.streams === 0) session.unref();
    });
    session.on("error", (error) => opened.resolve(this.lost(error)));
    session.once("close", () => {
      opened.resolve(this.lost("it closed the connection"));
      this.#connections.delete(connection);
    });
    this.#connections.add(connection);
    this.#current = connection;
    return connection;
  }
}
