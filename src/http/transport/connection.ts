import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { StatusError } from "../../base/status.ts";
import { Client, type Transport } from "../../flow/client.ts";
import { Exchange, type ExchangeParts } from "./exchange.ts";

export type Handler = (exchange: Exchange) => void;

/** How long a client may keep the server waiting. A model may take as long as it likes. */
export interface HttpTimeouts {
  /** With no byte of a request arriving, or no byte of an answer leaving. */
  readonly stallMs: number;
  /** Between requests, once `stallMs` has passed. */
  readonly idleMs: number;
  /** For the whole head of a request. */
  readonly headMs: number;
  /** For a whole request. */
  readonly requestMs: number;
}

export interface ConnectionParts extends ExchangeParts {
  readonly handle: Handler;
  readonly timeouts: HttpTimeouts;
}

/** Beyond this, requests are refused, and Node stops reading once the refusals pile up. */
export const MAX_PIPELINED = 1024;

/** The exchanges of one socket. It closes each of them exactly once. */
export class Connection implements Transport {
  readonly gone: Promise<void>;
  readonly #socket: Socket;
  readonly #client: Client;
  readonly #parts: ConnectionParts;
  /** Oldest first, which is the order in which answers leave. Only the last can be half sent. */
  readonly #exchanges: Exchange[] = [];
  #idle = false;
  #closing = false;

  constructor(socket: Socket, parts: ConnectionParts) {
    this.#socket = socket;
    this.#parts = parts;
    this.#client = new Client(parts.budget, this);
    socket.setTimeout(parts.timeouts.stallMs);
    // Node tells a response that waits behind another nothing about the end of the socket.
    this.gone = new Promise((resolve) => {
      socket.on("close", () => {
        this.#closing = true;
        this.#client.close();
        for (const exchange of this.#exchanges.splice(0)) exchange.close();
        resolve();
      });
    });
  }

  accept(request: IncomingMessage, response: ServerResponse): void {
    if (this.#closing) {
      request.resume();
      return;
    }
    if (this.#idle) this.#setIdle(false);
    const exchange = new Exchange(request, response, this.#client, this.#parts);
    response.on("finish", this.#answerLeft);
    if (this.#exchanges.push(exchange) > MAX_PIPELINED) {
      exchange.refuse(
        503,
        `over ${MAX_PIPELINED} requests wait on this connection. Read their answers first.`,
      );
      return;
    }
    try {
      this.#parts.handle(exchange);
    } catch (thrown) {
      exchange.fail(thrown);
    }
  }

  /** No byte has moved for a while. */
  timedOut(): void {
    const oldest = this.#exchanges[0];
    if (this.#idle || this.#socket.writableLength > 0) {
      this.destroy();
    } else if (!oldest) {
      this.#setIdle(true);
    } else if (!oldest.arrived) {
      oldest.makeLast();
      oldest.refuse(408, `no more of the request arrived for ${this.#parts.timeouts.stallMs / 1000} seconds`);
      this.drain();
    }
  }

  /** Closes once the requests that have wholly arrived are answered. */
  drain(): void {
    this.#closing = true;
    const exchanges = this.#exchanges;
    if (exchanges.at(-1)?.arrived === false) exchanges.pop()?.close();
    if (exchanges.length === 0) this.#socket.destroySoon();
    else exchanges.at(-1)?.makeLast();
  }

  destroy(): void {
    this.#socket.destroy();
  }

  disconnect(reason: StatusError): void {
    this.#parts.log.warn(`closing the HTTP connection of ${this.#socket.remoteAddress}: ${reason.message}`);
    this.destroy();
    this.#client.close();
  }

  /** Node reads no further request while a connection's answers are backed up. */
  flowChanged(): void {
    this.#client.setReading(!this.#client.isBehind);
  }

  #setIdle(idle: boolean): void {
    const { idleMs, stallMs } = this.#parts.timeouts;
    this.#idle = idle;
    this.#socket.setTimeout(idle ? idleMs : stallMs);
  }

  readonly #answerLeft = (): void => {
    this.#exchanges.shift()?.close(!this.#socket.destroyed);
    if (this.#closing && this.#exchanges.length === 0) this.#socket.destroySoon();
  };
}
