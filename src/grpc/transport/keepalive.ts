import type { Clock, Timer } from "../../base/clock.ts";
import type { KeepaliveOptions } from "../options.ts";

/** What gRPC allows a client that pings with no call open and no permission to. */
const IDLE_PING_INTERVAL_US = 2 * 3600e6;
/** A client pings to measure bandwidth while an answer arrives, which may be well after it was written. */
const IN_TRANSIT_US = 10e6;

export interface Pinged {
  readonly hasCalls: boolean;
  /** When a call last ended or sent part of its answer. */
  readonly lastActiveUs: number;
  /** Asks the client for a sign of life. */
  probe(): void;
  tooManyPings(): void;
}

/** gRPC's rules for pings in both directions. */
export class Keepalive implements Disposable {
  readonly #connection: Pinged;
  readonly #options: KeepaliveOptions;
  readonly #clock: Clock;
  #timer: Timer | undefined;
  #lastActiveUs = Number.NEGATIVE_INFINITY;
  #quietPingsSent = 0;
  #lastPingHeardUs = Number.NEGATIVE_INFINITY;
  #strikes = 0;

  constructor(connection: Pinged, options: KeepaliveOptions, clock: Clock) {
    this.#connection = connection;
    this.#options = options;
    this.#clock = clock;
    if (options.timeMs > 0) this.#schedule();
  }

  [Symbol.dispose](): void {
    this.#timer?.cancel();
  }

  #schedule(): void {
    this.#timer = this.#clock.after(this.#options.timeMs * 1000, () => {
      this.#schedule();
      this.#pingIfAllowed();
    });
  }

  #pingIfAllowed(): void {
    const { permitWithoutCalls, maxPingsWithoutData } = this.#options;
    this.#forgiveIfActive();
    if (!permitWithoutCalls && !this.#connection.hasCalls) return;
    if (maxPingsWithoutData > 0 && this.#quietPingsSent >= maxPingsWithoutData) return;
    this.#quietPingsSent += 1;
    this.#connection.probe();
  }

  heardPing(): void {
    const { permitWithoutCalls, minPingIntervalMs, maxPingStrikes } = this.#options;
    if (maxPingStrikes === 0) return;
    this.#forgiveIfActive();
    const mayPing = permitWithoutCalls || this.#connection.hasCalls;
    const nowUs = this.#clock.nowUs();
    if (nowUs - this.#lastActiveUs < IN_TRANSIT_US) return;
    if (nowUs - this.#lastPingHeardUs < (mayPing ? minPingIntervalMs * 1000 : IDLE_PING_INTERVAL_US)) {
      this.#strikes += 1;
    }
    this.#lastPingHeardUs = nowUs;
    if (this.#strikes > maxPingStrikes) this.#connection.tooManyPings();
  }

  #forgiveIfActive(): void {
    if (this.#lastActiveUs === this.#connection.lastActiveUs) return;
    this.#lastActiveUs = this.#connection.lastActiveUs;
    this.#quietPingsSent = this.#strikes = 0;
    this.#lastPingHeardUs = Number.NEGATIVE_INFINITY;
  }
}
