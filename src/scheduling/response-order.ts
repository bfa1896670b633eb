import { Queue } from "../base/queue.ts";
import { unavailable } from "../base/status.ts";
import type { Call } from "../contract/call.ts";
import { discard, errorResponse, type InferResponse, type Responder, sizeOf } from "../contract/inference.ts";

/** For a scheduler, whose calls have senders of their own, and so cannot be paused from here. */
export const MAX_HELD_RESPONSES = 65_536;
/** With more than this held, the later calls of an ensemble's step are paused. */
export const MAX_HELD_BYTES = 1024 * 1024;

/** Keeps the responses of one call until its turn. */
class HeldResponses implements Responder {
  readonly call: Call;
  readonly #responder: Responder;
  readonly #order: ResponseOrder;
  readonly #held = new Queue<InferResponse | undefined>();
  #complete = false;
  #overflowed = false;

  constructor(responder: Responder, call: Call, order: ResponseOrder) {
    this.#responder = responder;
    this.call = call;
    this.#order = order;
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    this.#complete = final;
    if (this.#overflowed) {
      discard(response);
      if (final) this.#hold(overflow());
    } else {
      this.#hold(response);
      this.#overflowed = !final && this.#held.size >= this.#order.maxResponses;
      if (this.#overflowed) this.call.cancel();
    }
    this.#order.deliver();
  }

  /** True once the final response has gone. */
  deliver(): boolean {
    while (this.#held.size > 0) {
      const response = this.#held.shift();
      this.#order.heldBytes -= sizeOf(response);
      this.#responder.respond(response, this.#complete && this.#held.size === 0);
    }
    return this.#complete;
  }

  #hold(response: InferResponse | undefined): void {
    this.#held.push(response);
    this.#order.heldBytes += sizeOf(response);
  }
}

function overflow(): InferResponse {
  return errorResponse(
    unavailable(
      `${MAX_HELD_RESPONSES} responses were waiting for an earlier request to finish. ` +
        "Turn off preserve_ordering for this model.",
    ),
  );
}

/** A call's responses leave only after those of every call that joined before it. */
export class ResponseOrder {
  readonly maxResponses: number;
  heldBytes = 0;
  readonly #calls = new Queue<HeldResponses>();
  readonly #pausesChanged: (() => void) | undefined;
  /** Set while too much is held. */
  #awaited: Call | undefined;
  #delivering = false;

  /** An owner that gives `pausesChanged` bounds what is held by following `mustPause`. */
  constructor(pausesChanged?: () => void) {
    this.#pausesChanged = pausesChanged;
    this.maxResponses = pausesChanged ? Number.POSITIVE_INFINITY : MAX_HELD_RESPONSES;
  }

  /** What to use in place of `responder`. A call that has joined before keeps its place. */
  join(responder: Responder, call: Call): Responder {
    if (this.hasJoined(responder)) return responder;
    return this.#calls.push(new HeldResponses(responder, call, this)).item;
  }

  hasJoined(responder: Responder): boolean {
    return responder instanceof HeldResponses;
  }

  /** Never a call of a sequence, which may have to free a slot for the first. */
  mustPause(call: Call): boolean {
    return this.#awaited !== undefined && this.#awaited !== call && call.request.sequenceId === undefined;
  }

  deliver(): void {
    if (this.#delivering) return; // A reader has ended another call; the loop below will get to it.
    this.#delivering = true;
    while (this.#calls.first?.item.deliver()) this.#calls.shift();
    this.#delivering = false;
    const awaited = this.heldBytes > MAX_HELD_BYTES ? this.#calls.first?.item.call : undefined;
    if (awaited === this.#awaited) return;
    this.#awaited = awaited;
    this.#pausesChanged?.();
  }
}
