import { cancellation, type StatusError, toStatus } from "../../base/status.ts";
import type { CallControl } from "../../contract/inference.ts";

/** A call that waits for its model. Either it is started or it is refused, once. */
export class Postponed implements CallControl {
  /** Takes it out of the line that it waits in. */
  leave: (() => void) | undefined;
  readonly #start: () => CallControl | undefined;
  readonly #refuse: (refusal: StatusError) => void;
  #waiting = true;
  #cancelled = false;
  #paused = false;
  #control: CallControl | undefined;

  constructor(start: () => CallControl | undefined, refuse: (refusal: StatusError) => void) {
    this.#start = start;
    this.#refuse = refuse;
  }

  /** Starts the call, unless there is a refusal. */
  settle(refusal: StatusError | undefined): void {
    if (!this.#waiting) return;
    this.#waiting = false;
    this.leave?.();
    this.leave = undefined;
    try {
      if (refusal) throw refusal;
      this.#control = this.#start();
    } catch (thrown) {
      this.#refuse(toStatus(thrown));
    }
    // Starting may have run the sender's code, before there was a control to pass these on to.
    if (this.#paused) this.#control?.setPaused(true);
    if (this.#cancelled) this.#control?.cancel();
  }

  cancel(): void {
    this.#cancelled = true;
    if (this.#waiting) this.settle(cancellation());
    else this.#control?.cancel();
  }

  setPaused(paused: boolean): void {
    this.#paused = paused;
    this.#control?.setPaused(paused);
  }
}
