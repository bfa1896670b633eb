import type { Socket } from "node:net";
import { type Clock, type Timer, US_PER_SECOND } from "../../base/clock.ts";
import { Deferred } from "../../base/deferred.ts";
import type { AccessLog } from "../../base/log-access.ts";
import { REQUEST_ID_HEADER, type RequestIds } from "../../base/request-id.ts";
import { messageOf, stackOfFault } from "../../base/status.ts";
import { type ConnectionListener, Http2Connection } from "../../http2/connection.ts";
import type { Headers } from "../../http2/header-list.ts";
import { MAX_HEADER_LIST_BYTES } from "../../http2/limits.ts";
import { ConnectionError, ERROR } from "../../http2/protocol.ts";
import type { Stream } from "../../http2/stream.ts";
import type { KeepaliveOptions } from "../options.ts";
import { tooMuchMetadata } from "../status.ts";
import { Exchange, type ExchangeOwner, type ExchangeSetup, type StreamServer } from "./exchange.ts";
import { Keepalive, type Pinged } from "./keepalive.ts";
import { beginRecord } from "./record.ts";
import { Refusal } from "./refusal.ts";

/** A call or a connection that waits on its client through one whole period is cut off. */
export const STALL_CHECK_US = 60 * US_PER_SECOND;

/** A connection is retired up to this much before its age, so that those made together do not return together. */
const AGE_JITTER = 0.1;

/** See `dismiss`. */
export const QUIET_US = 100_000;

/** An idle connection gets no pings and has no time limit, so only TCP can find that its client has vanished. */
const TCP_KEEPALIVE_MS = 600_000;

export interface ConnectionParts {
  readonly clock: Clock;
  readonly log: AccessLog;
  readonly keepalive: KeepaliveOptions;
  readonly ids: RequestIds;
  /** Throws to refuse the call. */
  route(headers: Headers): ExchangeSetup;
}

/** gRPC's rules for one client's connection: what serves each stream, its pings, its age and its stalls. */
export class Connection implements ConnectionListener, ExchangeOwner, Pinged {
  hasLargeCalls = false;
  readonly #socket: Socket;
  readonly #http2: Http2Connection;
  readonly #parts: ConnectionParts;
  readonly #keepalive: Keepalive;
  readonly #timers = new Set<Timer>();
  readonly #gone = new Deferred();
  #isProbing = false;
  #isDismissed = false;

  constructor(socket: Socket, parts: ConnectionParts) {
    const { clock, keepalive } = parts;
    socket.setKeepAlive(true, TCP_KEEPALIVE_MS);
    this.#socket = socket;
    this.#parts = parts;
    this.#http2 = new Http2Connection(socket, clock, this);
    this.#keepalive = new Keepalive(this, keepalive, clock);
    this.#scheduleStallCheck();
    if (keepalive.maxConnectionAgeMs > 0) this.#scheduleRetirement(keepalive);
  }

  /** Resolves when the socket and every call on it have closed. */
  get gone(): Promise<void> {
    return this.#gone.promise;
  }

  get hasCalls(): boolean {
    return this.#http2.streams.size > 0;
  }

  get lastActiveUs(): number {
    return this.#http2.lastActiveUs;
  }

  /** Tells the client to make its next call on a new connection. Open calls go on, and so do those on their way. */
  dismiss(): void {
    if (this.#isDismissed) return;
    this.#isDismissed = true;
    if (!this.hasLargeCalls) {
      this.#http2.goAway();
      return;
    }
    // gRPC's C++ and Python clients fail a large call, unsent, if it starts just as they read a GOAWAY.
    // Callers mostly start one on getting an answer, so no answer leaves shortly before or after it.
    const { sender } = this.#http2;
    const afterQuiet = (next: () => void): void => {
      this.#reportHold();
      this.#after(QUIET_US, next);
    };
    sender.setHeld(true);
    afterQuiet(() => {
      this.#http2.goAway();
      afterQuiet(() => {
        this.#reportHold();
        sender.setHeld(false);
      });
    });
  }

  /** Lets the requests that have arrived finish, and then closes. Later ones could only fail, so it waits for none. */
  drain(reason: Error): void {
    this.#http2.goAway();
    this.#http2.refuseStreams();
    this.#http2.sender.setHeld(false);
    for (const server of this.#servers()) server.drain(reason);
  }

  destroy(): void {
    this.#socket.destroy();
  }

  probe(): void {
    if (this.#isProbing) return;
    this.#isProbing = true;
    const timer = this.#after(this.#parts.keepalive.timeoutMs * 1000, () =>
      this.#cutOff("it did not answer a ping; see --grpc-keepalive-timeout"),
    );
    this.#http2.sendPing(() => {
      this.#isProbing = false;
      this.#timers.delete(timer);
      timer.cancel();
    });
  }

  tooManyPings(): void {
    this.#http2.refuseStreams(ERROR.ENHANCE_YOUR_CALM, "too_many_pings"); // Clients then ping less often.
  }

  accept(stream: Stream): StreamServer {
    const parts = this.#parts;
    const id = parts.ids.idFor(stream.headers[REQUEST_ID_HEADER]);
    const record = parts.log.access && beginRecord(stream.headers, id, this.#socket.remoteAddress, parts);
    try {
      if (stream.headersAreTooLarge) throw tooMuchMetadata(MAX_HEADER_LIST_BYTES);
      return new Exchange(stream, id, parts.route(stream.headers), this, record);
    } catch (reason) {
      return new Refusal(stream, id, reason, record);
    }
  }

  pinged(): void {
    this.#keepalive.heardPing();
  }

  failed(error: unknown): void {
    const { log } = this.#parts;
    if (error instanceof ConnectionError) log.verbose(this.#closing(error.message));
    else log.error(this.#closing(`of a fault: ${stackOfFault(error) ?? messageOf(error)}`));
  }

  closed(): void {
    for (const timer of this.#timers) timer.cancel();
    this.#keepalive[Symbol.dispose]();
    this.#gone.resolve();
  }

  #servers(): StreamServer[] {
    return this.#http2.streams.all().map(({ listener }) => listener as StreamServer);
  }

  #reportHold(): void {
    for (const server of this.#servers()) server.held?.();
  }

  #scheduleRetirement({
    maxConnectionAgeMs: ageMs,
    maxConnectionAgeGraceMs: graceMs,
  }: KeepaliveOptions): void {
    // A short grace has no time to spare for holding answers back.
    const isHurried = graceMs > 0 && graceMs * 1000 < 10 * QUIET_US;
    const retire = (): void => (isHurried ? this.#http2.goAway() : this.dismiss());
    this.#after(ageMs * 1000 * (1 - AGE_JITTER * Math.random()), retire);
    if (graceMs === 0) return;
    this.#after((ageMs + graceMs) * 1000, () => this.#cutOff("of --grpc-max-connection-age-grace"));
  }

  #scheduleStallCheck(): void {
    this.#after(STALL_CHECK_US, () => {
      this.#scheduleStallCheck();
      if (this.#http2.isStalled()) this.#cutOff("it has stalled");
      else for (const server of this.#servers()) server.checkStall();
    });
  }

  #after(delayUs: number, callback: () => void): Timer {
    const timer = this.#parts.clock.after(delayUs, () => {
      this.#timers.delete(timer);
      callback();
    });
    this.#timers.add(timer);
    return timer;
  }

  #cutOff(why: string): void {
    this.#parts.log.verbose(this.#closing(why));
    this.destroy();
  }

  #closing(why: string): string {
    return `closing the gRPC connection of ${this.#socket.remoteAddress}, because ${why}`;
  }
}
