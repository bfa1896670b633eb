import type { ServerHttp2Session } from "node:http2";
import type { Clock, Timer } from "../../base/clock.ts";

/**
 * Learns by a ping that the client has received everything sent before it. One ping is out at a time.
 * Dispose it when the socket has closed.
 */
export class FlushBarrier implements Disposable {
  readonly #session: ServerHttp2Session;
  readonly #clock: Clock;
  readonly #timeoutUs: number;
  readonly #timedOut: () => void;
  #timer: Timer | undefined;
  /** Waiting for the ping that is out, and for the next. */
  #current: Disposable[] = [];
  #next: Disposable[] = [];
  #disposed = false;

  constructor(session: ServerHttp2Session, clock: Clock, timeoutUs: number, timedOut: () => void) {
    this.#session = session;
    this.#clock = clock;
    this.#timeoutUs = timeoutUs;
    this.#timedOut = timedOut;
  }

  disposeAfterFlush(held: Disposable): void {
    this.#next.push(held);
    if (this.#disposed) this[Symbol.dispose]();
    else this.ping();
  }

  /** A session that is closing cannot ping. What waits then goes when its socket has closed. */
  ping(): void {
    if (this.#timer || this.#session.closed || this.#session.destroyed) return;
    this.#current = this.#current.concat(this.#next.splice(0));
    this.#timer = this.#clock.after(this.#timeoutUs, this.#timedOut);
    this.#session.ping((failure) => {
      this.#timer?.cancel();
      this.#timer = undefined;
      if (failure) return;
      for (const held of this.#current.splice(0)) held[Symbol.dispose]();
      if (this.#next.length > 0) this.ping();
    });
  }

  [Symbol.dispose](): void {
    this.#disposed = true;
    this.#timer?.cancel();
    for (const held of this.#current.splice(0).concat(this.#next.splice(0))) held[Symbol.dispose]();
  }
}
