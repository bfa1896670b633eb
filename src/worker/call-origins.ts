import type { Execution } from "../contract/backend.ts";
import type { Call, CallTimer, Routing } from "../contract/call.ts";
import type { SequenceId } from "../contract/inference.ts";
import { timerOfAll } from "./batch-timer.ts";
import { type Attribution, attribute, RecentTenants } from "./tenant-of.ts";

/** What an instance is working on. */
export interface InstanceWork {
  readonly openCalls: number;
  running(): Execution | undefined;
  openCall(id: number): Call | undefined;
  allOpenCalls(): Call[];
}

/** What a model says of a call that it makes. */
export interface Origin {
  /** The call that it serves, if the model names one. */
  readonly callId: number | undefined;
  readonly isBlocking: boolean;
}

/** Finds whom a model's call to another (BLS) is for: the call that it names, or else those that it may be working on. */
export class CallOrigins {
  readonly #work: InstanceWork;
  #isRouted = false;
  /** Undefined until a call comes for a key on a server whose keys have names. */
  #tenants: RecentTenants | undefined;

  constructor(work: InstanceWork) {
    this.#work = work;
  }

  /** For each call that the instance is given. */
  note(id: number, call: Call): void {
    if (call.context.tenant || call.context.keyName) this.#tenants ??= new RecentTenants();
    this.#tenants?.add(id, call);
    if (call.context.routing) this.#isRouted = true;
  }

  /** Undefined where keys have no names. */
  tenantOf(origin: Origin, sequence: SequenceId | undefined): Attribution | undefined {
    if (!this.#tenants) return undefined;
    if (origin.callId && !this.#work.openCall(origin.callId)) return this.#tenants.of(origin.callId);
    return attribute(this.#callsBehind(origin), sequence);
  }

  /** The one that all those calls share, if they do. */
  routingOf(origin: Origin): Routing | undefined {
    if (!this.#isRouted) return undefined;
    const routings = this.#callsBehind(origin).map(({ context }) => context.routing);
    const [first] = routings;
    if (routings.every((each) => each === first)) return first;
    return routings.every((each) => each?.isForShadow) ? { headers: {}, isForShadow: true } : undefined;
  }

  /** Only of calls that must be waiting for it. */
  timerOf({ callId, isBlocking }: Origin): CallTimer | undefined {
    const work = this.#work;
    if (callId) return work.openCall(callId)?.timer;
    const batch = isBlocking ? work.running()?.batch : undefined;
    if (batch) return timerOfAll(batch.map((call) => (call.ended ? undefined : call.timer)));
    return work.openCalls === 1 ? work.allOpenCalls()[0]?.timer : undefined;
  }

  #callsBehind({ callId, isBlocking }: Origin): Call[] {
    const named = callId ? this.#work.openCall(callId) : undefined;
    const batch = isBlocking ? this.#work.running()?.batch : undefined;
    const calls = named ? [named] : (batch ?? this.#work.allOpenCalls());
    return calls.filter(({ batchSize }) => batchSize > 0); // Padding is nobody's.
  }
}
