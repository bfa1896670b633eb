import { US_PER_SECOND } from "../../base/clock.ts";
import { Queue } from "../../base/queue.ts";
import { quote, type StatusError, toStatus, unavailable } from "../../base/status.ts";
import type { Call } from "../../contract/call.ts";
import type { InferRequest } from "../../contract/inference.ts";
import { type Catalog, unknownModel } from "../catalog.ts";
import type { Control } from "../control.ts";
import { LockUnavailable, tooManyLoads } from "../model-locks.ts";
import type { LifecycleOptions, LifecycleParts } from "../parts.ts";
import { type Claim, Evictor } from "./evictor.ts";
import { Listing } from "./listing.ts";

interface WaitingCall {
  readonly call: Call;
  start(): void;
}

/** The calls that wait for one load, oldest first. */
interface Line {
  readonly key: string;
  readonly name: string;
  /** The models whose `initialize` led here. */
  readonly chain: readonly string[];
  readonly calls: Queue<WaitingCall>;
  /** Whether a model waits in it. */
  urgent: boolean;
  claim: Claim | undefined;
}

export interface DemandHost {
  readonly catalog: Catalog;
  readonly control: Control;
  /** Aborted when no further load may begin. */
  readonly closed: AbortSignal;
}

const MAX_LINES = 4096;
const FIRST_BACK_OFF_US = US_PER_SECOND;
const LONGEST_BACK_OFF_US = 60 * US_PER_SECOND;
/** A load is made again if an unload overtakes it. */
const MAX_LOADS = 8;

/** On-demand mode: holds the calls for a model that is not loaded, and loads it. */
export class Demand {
  readonly #host: DemandHost;
  readonly #parts: LifecycleParts;
  readonly #listing: Listing;
  readonly #evictor: Evictor;
  readonly #lines = new Map<string, Line>();

  constructor(host: DemandHost, parts: LifecycleParts, options: LifecycleOptions) {
    this.#host = host;
    this.#parts = parts;
    this.#listing = new Listing(parts);
    this.#evictor = new Evictor(host.catalog, host.control, parts, options);
    host.closed.addEventListener("abort", () => {
      this.#evictor[Symbol.dispose]();
      for (const line of this.#lines.values()) release(line, host.closed.reason);
    });
  }

  /** Whether calls wait for it. */
  isAwaited(name: string): boolean {
    return this.#lines.size > 0 && this.#lines.has(name);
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
    return !this.#backingOff(name) && (await this.#listing.probablyHas(name));
  }

  /**
   * Holds the call, and calls `start` in a later step in which the model serves. If it cannot, or `start`
   * throws, the call fails. A model that calls gives its `chain`. Throws to refuse at once.
   */
  postpone(name: string, call: Call, start: () => void, chain?: readonly string[]): void {
    this.#host.closed.throwIfAborted();
    const line = this.#lineFor(name, chain ?? []);
    const { maxQueuedCalls } = this.#parts;
    if (line.calls.size >= maxQueuedCalls) {
      throw unavailable(
        `Exceeds maximum queue size: ${maxQueuedCalls} requests wait for model ${quote(name)} to load. ` +
          "Retry later, or raise --max-queued-requests.",
      );
    }
    if (chain) {
      line.urgent = true;
      line.claim?.hurry();
    }
    const node = line.calls.push({ call, start });
    call.holder = {
      cancelled: () => {
        line.calls.remove(node);
        if (line.calls.size === 0) line.claim?.withdraw();
        call.abandon();
      },
    };
  }

  /** After a load that no call asked for. */
  review(): void {
    this.#evictor.review();
  }

  /** A call from an `initialize` has a line of its own, so that the turns can see a cycle of loads. */
  #lineFor(name: string, chain: readonly string[]): Line {
    const key = chain.length === 0 ? name : `\0${JSON.stringify([...chain, name])}`;
    const known = this.#lines.get(key);
    if (known?.name === name) return known;
    if (name.includes("\0")) throw unknownModel(name);
    const refusal = this.#backingOff(name);
    if (refusal) throw refusal;
    if (this.#lines.size >= MAX_LINES) throw tooManyLoads();
    const line = { key, name, chain, calls: new Queue<WaitingCall>(), urgent: false, claim: undefined };
    this.#lines.set(key, line);
    void this.#serve(line);
    return line;
  }

  async #serve(line: Line): Promise<void> {
    const { name } = line;
    const { clock, loadTimeoutUs } = this.#parts;
    const giveUp = (): void => {
      timer = clock.after(loadTimeoutUs, giveUp);
      release(line, tooSlow(name, loadTimeoutUs));
    };
    let timer = clock.after(loadTimeoutUs, giveUp);
    let refusal: StatusError | undefined;
    try {
      if (!(await this.#listing.has(name))) throw unknownModel(name);
      // A call may join the line just after the last one has left and withdrawn the claim.
      for (let hasRoom = false; !hasRoom && line.calls.size > 0; hasRoom = await line.claim.granted) {
        line.claim = this.#evictor.claim(name);
        if (line.urgent) line.claim.hurry();
      }
      // Once begun, a load goes on without its calls: a client that gave up is likely to be back.
      for (let loads = 0; !this.#host.catalog.serves(name) && line.calls.size > 0; loads++) {
        if (loads === MAX_LOADS) throw unavailable(`model ${quote(name)} keeps being unloaded. Retry later.`);
        await this.#load(line);
      }
    } catch (error) {
      refusal = toStatus(error);
    }
    timer.cancel();
    release(line, refusal);
    this.#lines.delete(line.key); // Only now: a call that arrives meanwhile keeps its place.
    line.claim?.[Symbol.dispose]();
  }

  async #load({ name, chain }: Line): Promise<void> {
    const { catalog, control, closed } = this.#host;
    const { unloads } = control;
    const earlier = catalog.resolve(name, undefined)?.failure;
    try {
      await control.load(name, {}, chain, "demand");
    } catch (error) {
      closed.throwIfAborted();
      // An ensemble also fails if one of its steps is unloaded meanwhile.
      if (catalog.serves(name) || control.unloads !== unloads) return;
      if (error instanceof LockUnavailable) throw error;
      const entry = catalog.entry(name, undefined);
      if (!entry.failure || entry.failure === earlier) {
        // The loader, which records its own failures, was never reached: the repositories could not be asked.
        entry.failure = toStatus(error);
        this.#parts.log.error(`model ${quote(name)} could not be looked up: ${entry.failure.message}`);
      }
      const forUs = Math.min(
        entry.backOff ? entry.backOff.forUs * 2 : FIRST_BACK_OFF_US,
        LONGEST_BACK_OFF_US,
      );
      entry.backOff = { forUs, untilUs: this.#parts.clock.nowUs() + forUs };
      throw failedToLoad(name, forUs);
    }
  }

  #backingOff(name: string): StatusError | undefined {
    const untilUs = this.#host.catalog.resolve(name, undefined)?.backOff?.untilUs ?? 0;
    const leftUs = untilUs - this.#parts.clock.nowUs();
    return leftUs > 0 ? failedToLoad(name, leftUs) : undefined;
  }
}

function release(line: Line, refusal: StatusError | undefined): void {
  for (let next = line.calls.shift(); next; next = line.calls.shift()) {
    if (line.calls.size === 0) line.claim?.withdraw();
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
