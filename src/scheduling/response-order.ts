import { Queue } from "../base/queue.ts";
import { unavailable } from "../base/status.ts";
import type { Call } from "../contract/call.ts";
import { discard, errorResponse, type InferResponse, type Responder } from "../contract/inference.ts";

/** Pausing the sender instead could stop the very instance that owes the earlier response. */
export const MAX_HELD_RESPONSES = 65_536;

/** Keeps the responses of one call until its turn. */
class HeldResponses implements Responder {
  readonly #responder: Responder;
  readonly #call: Call;
  readonly #arrived: () => void;
  readonly #held = new Queue<InferResponse | undefined>();
  #complete = false;
  #overflowed = false;

  constructor(responder: Responder, call: Call, arrived: () => void) {
    this.#responder = responder;
    this.#call = call;
    this.#arrived = arrived;
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    this.#complete = final;
    if (this.#overflowed) {
      discard(response);
      if (final) this.#held.push(overflow());
    } else {
      this.#held.push(response);
      this.#overflowed = !final && this.#held.size >= MAX_HELD_RESPONSES;
      if (this.#overflowed) this.#call.cancel();
    }
    this.#arrived();
  }

  /** True once the final response has gone. */
  deliver(): boolean {
    while (this.#held.size > 0) {
      const response = this.#held.shift();
      this.#responder.respond(response, this.#complete && this.#held.size === 0);
    }
    return this.#complete;
  }
}

function overflow(): InferResponse {
  return errorResponse(
    unavailable(
      `${MAX_HELD_RESPONSES} responses were waiting for an earlier request to finish. ` +
        "Turn off preserve_ordering for this model, or set max_inflight_requests in its ensemble.",
    ),
  );
}

/** A call's responses leave only after those of every call that joined before it. */
export class ResponseOrder {
  readonly #calls = new Queue<HeldResponses>();
  #delivering = false;

  /** What to use in place of `responder`. A call that has joined before keeps its place. */
  join(responder: Responder, call: Call): Responder {
    if (responder instanceof HeldResponses) return responder;
    return this.#calls.push(new HeldResponses(responder, call, this.#deliver)).item;
  }

  readonly #deliver = (): void => {
    if (this.#delivering) return; // A reader has ended another call; the loop below will get to it.
    this.#delivering = true;
    while (this.#calls.first?.item.deliver()) this.#calls.shift();
    this.#delivering = false;
  };
}
