import {
  constants,
  type IncomingHttpHeaders,
  performServerHandshake,
  type ServerHttp2Session,
  type ServerHttp2Stream,
} from "node:http2";
import type { Socket } from "node:net";
import { type Clock, type Timer, US_PER_SECOND } from "../../base/clock.ts";
import { Deferred } from "../../base/deferred.ts";
import type { AccessLog } from "../../base/log-access.ts";
import { Queue } from "../../base/queue.ts";
import type { KeepaliveOptions } from "../options.ts";
import { NotGrpc, trailersOf } from "../status.ts";
import { Exchange, type ExchangeOwner, type ExchangeSetup } from "./exchange.ts";
import { FlushBarrier } from "./flush-barrier.ts";
import { Keepalive, type Pinged } from "./keepalive.ts";
import { respondWithStatus } from "./outbox.ts";
import { recordCall } from "./record.ts";
import { CONNECTION_WINDOW_BYTES, RESET_LIMIT, SESSION_OPTIONS } from "./session-options.ts";

/** A call that waits on its client through one whole period is cut off. */
export const STALL_CHECK_US = 60 * US_PER_SECOND;

/** Closing a socket while the client still writes to it makes the kernel drop the end of our last answer. */
export const LINGER_US = US_PER_SECOND;

/** An idle connection gets no pings and has no time limit, so only TCP can find that its client has vanished. */
const TCP_KEEPALIVE_MS = 600_000;

export interface ConnectionParts {
  readonly clock: Clock;
  readonly log: AccessLog;
  readonly keepalive: KeepaliveOptions;
  /** Throws to refuse the call. */
  route(headers: IncomingHttpHeaders): ExchangeSetup;
}

/** An error is always followed by "close", which does the cleaning up. */
function ignore(): void {}

/** One client's socket. It owns the HTTP/2 session and the calls on it. */
export class Connection implements ExchangeOwner, Pinged {
  lastActiveUs = Number.NEGATIVE_INFINITY;
  readonly #socket: Socket;
  readonly #session: ServerHttp2Session;
  readonly #parts: ConnectionParts;
  readonly #exchanges = new Queue<Exchange>();
  readonly #barrier: FlushBarrier;
  readonly #keepalive: Keepalive;
  readonly #timers = new Set<Timer>();
  readonly #gone = new Deferred();
  #goingAway = false;
  #recentResets = 0;
  #lastResetUs = 0;

  constructor(socket: Socket, parts: ConnectionParts) {
    const { clock, log, keepalive } = parts;
    socket.setKeepAlive(true, TCP_KEEPALIVE_MS);
    const session = performServerHandshake(socket, SESSION_OPTIONS);
    this.#socket = socket;
    this.#session = session;
    this.#parts = parts;
    session.on("error", (error) => log.verbose(`a gRPC connection failed: ${error.message}`));
    session.on("stream", (stream, headers) => this.#accept(stream, headers));
    session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
    this.#barrier = new FlushBarrier(session, clock, keepalive.timeoutMs * 1000, () =>
      this.#cutOff("it did not answer a ping; see --grpc-keepalive-timeout"),
    );
    this.#keepalive = new Keepalive(session, this, keepalive, clock);
    this.#scheduleStallCheck();
    if (keepalive.maxConnectionAgeMs > 0)
      this.#after(keepalive.maxConnectionAgeMs * 1000, () => this.#retire());
    socket.on("finish", () => this.#linger());
    socket.on("close", () => this.#closed());
  }

  /** Resolves when the socket and every call on it have closed. */
  get gone(): Promise<void> {
    return this.#gone.promise;
  }

  get hasCalls(): boolean {
    return this.#exchanges.size > 0;
  }

  /** Tells the client to make its next call on a new connection. Open calls go on. */
  dismiss(): void {
    this.#goAway();
  }

  /** Lets the requests that have arrived finish, and then closes. */
  drain(reason: Error): void {
    this.#goAway();
    for (const exchange of [...this.#exchanges]) exchange.drain(reason);
  }

  destroy(): void {
    this.#socket.destroy();
  }

  probe(): void {
    this.#barrier.ping();
  }

  tooManyPings(): void {
    this.#goAway(constants.NGHTTP2_ENHANCE_YOUR_CALM, "too_many_pings"); // Clients then ping less often.
  }

  wrote(): void {
    this.lastActiveUs = this.#parts.clock.nowUs();
  }

  disposeAfterFlush(held: Disposable): void {
    this.#barrier.disposeAfterFlush(held);
  }

  /**
   * At its limit node:http2 ends the connection with an error, which fails innocent calls. A polite GOAWAY
   * lifts the limit, and the client reconnects unnoticed. Half is a margin for resets that cannot be seen.
   */
  countReset(): void {
    const nowUs = this.#parts.clock.nowUs();
    const forgiven = ((nowUs - this.#lastResetUs) / US_PER_SECOND) * RESET_LIMIT.perSecond;
    this.#recentResets = Math.max(this.#recentResets - forgiven, 0) + 1;
    this.#lastResetUs = nowUs;
    if (this.#recentResets > RESET_LIMIT.burst / 2) this.#goAway();
  }

  remove(exchange: Exchange): void {
    if (exchange.node) this.#exchanges.remove(exchange.node);
    this.wrote();
    this.#closeIfDone();
  }

  #accept(stream: ServerHttp2Stream, headers: IncomingHttpHeaders): void {
    stream.on("error", ignore);
    if (stream.destroyed || stream.closed) return;
    if (this.#goingAway) {
      stream.close(constants.NGHTTP2_REFUSED_STREAM); // Tells the client that a retry is safe.
      return;
    }
    const record =
      this.#parts.log.access && recordCall(stream, headers, this.#socket.remoteAddress, this.#parts);
    try {
      const exchange = new Exchange(stream, headers, this.#parts.route(headers), this, record);
      exchange.node = this.#exchanges.push(exchange);
    } catch (refusal) {
      respondWithStatus(stream, trailersOf(refusal), refusal instanceof NotGrpc ? refusal.httpStatus : 200);
      this.wrote();
    }
  }

  /** Not `session.close`, after which there can be no pings. */
  #goAway(code: number = constants.NGHTTP2_NO_ERROR, why = ""): void {
    if (this.#goingAway || this.#session.destroyed) return;
    this.#goingAway = true;
    this.#session.goaway(code, 0, Buffer.from(why));
    this.#closeIfDone();
  }

  #closeIfDone(): void {
    if (this.#exchanges.size > 0) return;
    if (this.#socket.closed) this.#gone.resolve();
    else if (this.#goingAway) this.#session.close();
  }

  #retire(): void {
    const graceMs = this.#parts.keepalive.maxConnectionAgeGraceMs;
    if (graceMs > 0) this.#after(graceMs * 1000, () => this.#cutOff("of --grpc-max-connection-age-grace"));
    this.#goAway();
  }

  /** Our side has ended. node:http2 would wait for ever for the client to end its own. */
  #linger(): void {
    const leftUs = this.lastActiveUs + LINGER_US - this.#parts.clock.nowUs();
    if (leftUs > 0) this.#after(leftUs, () => this.destroy());
    else this.destroy();
  }

  #scheduleStallCheck(): void {
    const hadEnded = this.#session.destroyed;
    this.#after(STALL_CHECK_US, () => {
      if (hadEnded) return this.#cutOff("it does not read");
      for (const exchange of [...this.#exchanges]) exchange.checkStall();
      this.#scheduleStallCheck();
    });
  }

  #after(delayUs: number, callback: () => void): void {
    if (this.#socket.destroyed) return;
    const timer = this.#parts.clock.after(delayUs, () => {
      this.#timers.delete(timer);
      callback();
    });
    this.#timers.add(timer);
  }

  #cutOff(why: string): void {
    this.#parts.log.verbose(`closing the gRPC connection of ${this.#socket.remoteAddress}, because ${why}`);
    this.destroy();
  }

  #closed(): void {
    for (const timer of this.#timers) timer.cancel();
    this.#keepalive[Symbol.dispose]();
    this.#session.destroy();
    this.#barrier[Symbol.dispose]();
    this.#closeIfDone();
  }
}
