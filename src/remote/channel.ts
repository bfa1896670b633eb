import type { ClientHttp2Stream } from "node:http2";
import type { ClientOptions } from "../api/control.ts";
import { type Code, invalid, messageOf, quote, StatusError, unavailable } from "../base/status.ts";
import { Connection } from "./connection.ts";

/** The server gave no answer, which is not the same as an answer that is an error. */
export class Unreachable extends StatusError {}

/** The server refused a call for its size or for a quota. */
export class OverLimit extends StatusError {
  /** Undefined if waiting will not help. */
  readonly retryAfterMs: number | undefined;

  constructor(code: Code, message: string, retryAfterMs?: number) {
    super(code, message);
    this.retryAfterMs = retryAfterMs;
  }
}

/** Of a `Retry-After` header, which holds seconds or a date. */
export function retryAfterMsOf(header: string | string[] | undefined): number | undefined {
  const text = String(header);
  const ms = /^\d+$/.test(text) ? Number(text) * 1000 : Date.parse(text) - Date.now();
  return Number.isNaN(ms) ? undefined : ms;
}

/** The way to one server. It connects anew when it must. */
export class Channel {
  readonly #address: string;
  readonly #options: ClientOptions;
  /** Those that the server has sent away still finish their calls. */
  readonly #connections = new Set<Connection>();
  #current: Connection | undefined;
  #closed = false;

  constructor(address: string, options: ClientOptions) {
    if (!/^(\[[^\]]+\]|[^\s:/@?#]+):\d+$/.test(address) || !URL.canParse(`http://${address}`)) {
      throw invalid(`the address ${quote(String(address))} is not host:port, such as localhost:8001.`);
    }
    this.#address = address;
    this.#options = { ...options, headers: { ...options.headers, ...authorization(options.apiKey) } };
  }

  get closed(): boolean {
    return this.#closed;
  }

  async open(): Promise<void> {
    const failure = await this.#connection().opened;
    if (failure) throw this.lost(failure);
  }

  request(method: string): ClientHttp2Stream {
    if (this.#closed) throw unavailable("the client has been closed. Connect again.");
    return this.#connection().request({
      ...this.#options.headers,
      ":method": "POST",
      ":path": `/inference.GRPCInferenceService/${method}`,
      "content-type": "application/grpc",
      te: "trailers",
    });
  }

  lost(cause: unknown): StatusError {
    return new Unreachable(
      "UNAVAILABLE",
      `no answer from ${this.#address}: ${messageOf(cause).trim() || (cause as { code?: string }).code}. ` +
        "Check that the server runs, and that this is its gRPC port, usually 8001.",
    );
  }

  close(): void {
    this.#closed = true;
    for (const connection of this.#connections) connection.destroy();
  }

  #connection(): Connection {
    if (this.#current?.takesCalls) return this.#current;
    const connection = new Connection(this.#address, this.#options.tls);
    this.#connections.add(connection);
    void connection.gone.then(() => this.#connections.delete(connection));
    this.#current = connection;
    return connection;
  }
}

export function authorization(apiKey: string | undefined): Record<string, string> {
  if (apiKey === undefined) return {};
  const key = apiKey.trim(); // One that was read from a file ends in a line break.
  if (!/^[!-~]+$/.test(key)) throw invalid("apiKey must be one key, in ASCII and without spaces.");
  return { authorization: `Bearer ${key}` };
}
