import { US_PER_SECOND } from "../../base/clock.ts";
import { Queue } from "../../base/queue.ts";
import { messageOf, quote, type StatusError, toStatus, unavailable } from "../../base/status.ts";
import type { Call } from "../../contract/call.ts";
import type { InferRequest } from "../../contract/inference.ts";
import { type Catalog, unknownModel } from "../catalog.ts";
import type { ModelControl } from "../control.ts";
import { LockUnavailable, tooManyLoads } from "../model-locks.ts";
import type { LifecycleOptions, LifecycleParts } from "../parts.ts";
import { Evictor, type Reservation } from "./evictor.ts";
import { ModelNames } from "./model-names.ts";

interface WaitingCall {
  readonly call: Call;
  start(): void;
}

/** The calls that wait for one load, oldest first. */
interface LoadQueue {
  readonly key: string;
  readonly name: string;
  /** The models whose `initialize` led here. */
  readonly chain: readonly string[];
  readonly calls: Queue<WaitingCall>;
  /** Whether a model waits in it. */
  urgent: boolean;
  reservation: Reservation | undefined;
}

export interface OnDemandHost {
  readonly catalog: Catalog;
  readonly control: ModelControl;
  /** Aborted when no further load may begin. */
  readonly closed: AbortSignal;
}

const MAX_QUEUES = 4096;
/** A load is made again if an unload overtakes it. */
const MAX_LOADS = 8;

/** On-demand mode: holds the calls for a model that is not loaded, and loads it. */
export class OnDemandLoader {
  readonly #host: OnDemandHost;
  readonly #parts: LifecycleParts;
  readonly #names: ModelNames;
  readonly #evictor: Evictor;
  readonly #queues = new Map<string, LoadQueue>();

  constructor(host: OnDemandHost, parts: LifecycleParts, options: LifecycleOptions) {
    this.#host = host;
    this.#parts = parts;
    this.#names = new ModelNames(parts);
    this.#evictor = new Evictor(host.catalog, host.control, parts, options);
    host.closed.addEventListener("abort", () => {
      this.#evictor[Symbol.dispose]();
      for (const queue of this.#queues.values()) release(queue, host.closed.reason);
    });
  }

  /** Whether calls wait for it. */
  isAwaited(name: string): boolean {
    return this.#queues.size > 0 && this.#queues.has(name);
  }

  /** True also while earlier calls wait, which must not be overtaken. */
  mustLoad(name: string): boolean {
    return !this.#host.catalog.serves(name) || this.isAwaited(name);
  }

  /** An open sequence needs no load: its generation is still there. */
  holdsUp(name: string, version: number, request: InferRequest): boolean {
    return this.mustLoad(name) && !this.#host.catalog.continuing(name, version, undefined, request);
  }

  /** Whether a request would have it loaded. Asking loads nothing. */
  async canLoad(name: string): Promise<boolean> {
    return !this.#backingOff(name) && (await this.#names.probablyHas(name));
  }

  /**
   * Holds the call, and calls `start` in a later step in which the model serves. If it cannot, or `start`
   * throws, the call fails. A model that calls gives its `chain`. Throws to refuse at once.
   */
  enqueue(name: string, call: Call, start: () => void, chain?: readonly string[]): void {
    this.#host.closed.throwIfAborted();
    const queue = this.#queueFor(name, chain ?? []);
    const { maxQueuedCalls } = this.#parts;
    if (queue.calls.size >= maxQueuedCalls) {
      throw unavailable(
        `Exceeds maximum queue size: ${maxQueuedCalls} requests wait for model ${quote(name)} to load. ` +
          "Retry later, or raise --max-queued-requests.",
      );
    }
    if (chain) {
      queue.urgent = true;
      queue.reservation?.markUrgent();
    }
    const node = queue.calls.push({ call, start });
    call.holder = {
      cancelled: () => {
        queue.calls.remove(node);
        if (queue.calls.size === 0) queue.reservation?.withdraw();
        call.abandon();
      },
    };
  }

  /** After a load that no call asked for. */
  review(): void {
    this.#evictor.review();
  }

  /** A call from an `initialize` has a queue of its own, so that the locks can detect a cycle of loads. */
  #queueFor(name: string, chain: readonly string[]): LoadQueue {
    const key = chain.length === 0 ? name : `\0${JSON.stringify([...chain, name])}`;
    const known = this.#queues.get(key);
    if (known?.name === name) return known;
    if (name.includes("\0")) throw unknownModel(name);
    const refusal = this.#backingOff(name);
    if (refusal) throw refusal;
    if (this.#queues.size >= MAX_QUEUES) throw tooManyLoads();
    const queue = {
      key,
      name,
      chain,
      calls: new Queue<WaitingCall>(),
      urgent: false,
      reservation: undefined,
    };
    this.#queues.set(key, queue);
    void this.#serve(queue);
    return queue;
  }

  async #serve(queue: LoadQueue): Promise<void> {
    const { name } = queue;
    const { clock, loadTimeoutUs } = this.#parts;
    const giveUp = (): void => {
      timer = clock.after(loadTimeoutUs, giveUp);
      release(queue, tooSlow(name, loadTimeoutUs));
    };
    let timer = clock.after(loadTimeoutUs, giveUp);
    let refusal: StatusError | undefined;
    try {
      if (!(await this.#names.has(name))) throw unknownModel(name);
      // A call may join the queue just after the last one has left and withdrawn the reservation.
      for (let hasRoom = false; !hasRoom && queue.calls.size > 0; hasRoom = await queue.reservation.granted) {
        queue.reservation = this.#evictor.reserve(name);
        if (queue.urgent) queue.reservation.markUrgent();
      }
      // Once begun, a load goes on without its calls: a client that gave up is likely to be back.
      for (let loads = 0; !this.#host.catalog.serves(name) && queue.calls.size > 0; loads++) {
        if (loads === MAX_LOADS) throw unavailable(`model ${quote(name)} keeps being unloaded. Retry later.`);
        await this.#load(queue);
      }
    } catch (error) {
      refusal = toStatus(error);
    }
    timer.cancel();
    release(queue, refusal);
    this.#queues.delete(queue.key); // Only now: a call that arrives meanwhile keeps its place.
    queue.reservation?.[Symbol.dispose]();
  }

  async #load({ name, chain }: LoadQueue): Promise<void> {
    const { catalog, control, closed } = this.#host;
    const { unloads } = control;
    const earlier = catalog.resolve(name, undefined)?.failure;
    try {
      await control.load(name, {}, chain, "on-demand");
    } catch (error) {
      closed.throwIfAborted();
      // An ensemble also fails if one of its steps is unloaded meanwhile.
      if (catalog.serves(name) || control.unloads !== unloads) return;
      if (error instanceof LockUnavailable) throw error;
      const entry = catalog.entry(name, undefined);
      if (!entry.failure || entry.failure === earlier) {
        // The loader, which records its own failures, was never reached: the repositories could not be asked.
        entry.loadFailed(toStatus(error));
        this.#parts.log.error(`model ${quote(name)} could not be looked up: ${messageOf(error)}`);
      }
      throw failedToLoad(name, entry.backOff(this.#parts.clock.nowUs()));
    }
  }

  #backingOff(name: string): StatusError | undefined {
    const untilUs = this.#host.catalog.resolve(name, undefined)?.backOffUntilUs ?? 0;
    const leftUs = untilUs - this.#parts.clock.nowUs();
    return leftUs > 0 ? failedToLoad(name, leftUs) : undefined;
  }
}

function release(queue: LoadQueue, refusal: StatusError | undefined): void {
  for (let next = queue.calls.shift(); next; next = queue.calls.shift()) {
    if (queue.calls.size === 0) queue.reservation?.withdraw();
    next.call.holder = undefined;
    try {
      if (refusal) throw refusal;
      next.start();
    } catch (thrown) {
      next.call.fail(toStatus(thrown));
    }
  }
}

/** Not the reason itself: it may show paths and code to a client that may only infer. */
function failedToLoad(name: string, leftUs: number): StatusError {
  return unavailable(
    `model ${quote(name)} failed to load. The repository index says why. ` +
      `A request in ${Math.ceil(leftUs / US_PER_SECOND)} s tries again, and a load request does at once.`,
  );
}

function tooSlow(name: string, limitUs: number): StatusError {
  return unavailable(
    `model ${quote(name)} did not load within ${limitUs / US_PER_SECOND} s. ` +
      "Retry later, or raise --model-load-timeout-secs.",
  );
}
