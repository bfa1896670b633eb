import {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  connect,
  type OutgoingHttpHeaders,
} from "node:http2";
import type { Socket } from "node:net";
import type { ClientOptions } from "../api/control.ts";
import { Deferred } from "../base/deferred.ts";

const MIB = 1024 * 1024;
const CONNECT_TIMEOUT_MS = 20_000;
/** Finds a peer that has vanished. gRPC's own pings would count against the client. */
const KEEPALIVE_MS = 60_000;

/** One HTTP/2 session. Once open, it keeps the program alive only while it has calls. */
export class Connection {
  readonly #session: ClientHttp2Session;
  readonly #opened = new Deferred<Error | undefined>();
  readonly #gone = new Deferred();
  #socket: Socket | undefined;
  #streams = 0;

  constructor(address: string, tls: ClientOptions["tls"]) {
    const pem = Object.entries(tls ?? {}).map(([name, text]) => [name, text && Buffer.from(text)]);
    const session = connect(`${tls ? "https" : "http"}://${address}`, {
      ...Object.fromEntries(pem),
      // In megabytes. The default refuses calls while large ones wait to leave.
      maxSessionMemory: 2 ** 32 - 1,
      // The window is also the most that a paused stream holds.
      settings: { initialWindowSize: 2 * MIB, maxFrameSize: MIB, enablePush: false },
    });
    this.#session = session;
    const late = setTimeout(() => this.#end(new Error("it did not respond")), CONNECT_TIMEOUT_MS);
    void this.opened.then(() => clearTimeout(late));

    session.once("connect", (_, socket) => {
      this.#socket = socket;
      // After a TLS alert, such as for a missing certificate, the session never says that it has ended.
      socket.on("error", (error) => this.#end(error));
      socket.setKeepAlive(true, KEEPALIVE_MS);
      if (!session.destroyed) session.setLocalWindowSize(64 * MIB);
    });
    session.once("remoteSettings", () => {
      this.#opened.resolve(undefined);
      if (this.#streams === 0) session.unref();
    });
    session.on("error", (error) => this.#end(error));
    session.once("close", () => this.#end(new Error("it closed the connection")));
  }

  /** With the reason, if the server never spoke HTTP/2. */
  get opened(): Promise<Error | undefined> {
    return this.#opened.promise;
  }

  get gone(): Promise<void> {
    return this.#gone.promise;
  }

  get takesCalls(): boolean {
    return !this.#session.closed && !this.#session.destroyed;
  }

  request(headers: OutgoingHttpHeaders): ClientHttp2Stream {
    const stream = this.#session.request(headers);
    if (this.#streams++ === 0) this.#session.ref();
    return stream.once("close", () => {
      if (--this.#streams === 0) this.#session.unref();
    });
  }

  /** At once, since a graceful end would wait for a peer that may have stopped reading. */
  destroy(): void {
    this.#end(new Error("the client was closed"));
  }

  #end(cause: Error): void {
    this.#session.destroy(cause);
    this.#socket?.destroy();
    this.#opened.resolve(cause);
    this.#gone.resolve();
  }
}
