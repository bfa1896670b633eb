import { type Clock, type Timer, US_PER_SECOND } from "../base/clock.ts";
import { quote, unavailable } from "../base/status.ts";
import type { Call, Caller } from "../contract/call.ts";

/** A model that other models call. */
export interface Callee {
  readonly name: string;
  /** Those that could take the waiting call. */
  instances(call: Call): readonly object[];
  /** The instance whose running execution holds the call. */
  runnerOf(call: Call): object | undefined;
}

const CHECK_INTERVAL_US = US_PER_SECOND / 10;

/** Finds calls between models that wait for each other, and fails one so that the rest go on. */
export class CallCycles {
  readonly #clock: Clock;
  /** Oldest first. */
  readonly #calls = new Map<Call, Callee>();
  #timer: Timer | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** For a call that has a caller. */
  watch(call: Call, callee: Callee): void {
    this.#calls.set(call, callee);
    this.#checkLater();
  }

  /** False if it was not watched. */
  forget(call: Call): boolean {
    const watched = this.#calls.delete(call);
    if (this.#calls.size === 0) {
      this.#timer?.cancel();
      this.#timer = undefined;
    }
    return watched;
  }

  #checkLater(): void {
    this.#timer ??= this.#clock.after(CHECK_INTERVAL_US, () => {
      this.#timer = undefined;
      this.#breakCycle();
      if (this.#calls.size > 0) this.#checkLater();
    });
  }

  #breakCycle(): void {
    const victim = this.#hopelessCalls().findLast(([call]) => !call.times && !call.cancelled);
    if (!victim) return;
    const [call, { name }] = victim;
    call.abort(
      unavailable(
        `the call to model ${quote(name)} would wait for ever, because each of its instances is itself waiting ` +
          "for a call in the same cycle. Give the model more instances, or break the cycle.",
      ),
    );
  }

  /** Takes every waiting caller to be stuck, then clears those whose calls can still be served. */
  #hopelessCalls(): [Call, Callee][] {
    let waits = [...this.#calls].filter(([call]) => callerOf(call).isBlocked());
    for (;;) {
      const stuck = new Set(waits.map(([call]) => callerOf(call).instance));
      const remaining = waits.filter(([call, callee]) => {
        const servers = call.times ? [callee.runnerOf(call)] : callee.instances(call);
        return servers.length > 0 && servers.every((instance) => instance && stuck.has(instance));
      });
      if (remaining.length === waits.length) return waits;
      waits = remaining;
    }
  }
}

function callerOf(call: Call): Caller {
  return call.context.caller as Caller;
}
