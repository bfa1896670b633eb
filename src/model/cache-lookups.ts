import { Queue } from "../base/queue.ts";
import type { StatusError } from "../base/status.ts";
import type { Call, CallHolder } from "../contract/call.ts";
import type { InferResponse } from "../contract/inference.ts";

interface Lookup {
  readonly call: Call;
  /** Set when the cache has answered. */
  goOn: (() => void) | undefined;
}

/**
 * Holds a generation's calls while a remote cache is asked. They go on in the order in which they came, whichever
 * look-up ends first. The cache bounds the wait.
 */
export class CacheLookups implements CallHolder {
  readonly #waiting = new Queue<Lookup>();

  /** `goOn` must not throw. It is not called for a call that has ended meanwhile. */
  wait(
    call: Call,
    answer: Promise<InferResponse | undefined>,
    goOn: (cached: InferResponse | undefined) => void,
  ): void {
    const lookup: Lookup = { call, goOn: undefined };
    this.#waiting.push(lookup);
    call.holder = this;
    void answer.then((cached) => {
      lookup.goOn = () => goOn(cached);
      this.#release();
    });
  }

  cancelled(call: Call): void {
    call.abandon();
  }

  cutShort(cause: StatusError): void {
    for (const { call } of [...this.#waiting]) call.fail(cause);
  }

  #release(): void {
    for (let next = this.#waiting.first?.item; next?.goOn; next = this.#waiting.first?.item) {
      this.#waiting.shift();
      if (next.call.ended) continue;
      next.call.holder = undefined;
      next.goOn();
    }
  }
}
