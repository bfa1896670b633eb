import { IdTable } from "../../base/id-table.ts";
import { toStatus } from "../../base/status.ts";
import { errorResponse, type InferRequest, type InferResponse } from "../../contract/inference.ts";
import type { ReceivedFrame } from "../frame.ts";
import type { FrameWriter } from "../frame-writer.ts";
import { type QueueState, type RequestMetadata, requestOf, responseFrame } from "../metadata.ts";
import type { WorkerCall } from "./runtime.ts";

type CallFlags = Partial<Pick<WorkerCall, "cancelled" | "paused">>;

export class ReceivedCall implements WorkerCall {
  readonly request: InferRequest;
  readonly id: number;
  readonly queue: QueueState | undefined;
  readonly keyName: string | undefined;
  cancelled = false;
  paused = false;
  declined = false;
  changed: (() => void) | undefined;
  readonly #writer: FrameWriter;
  readonly #open: IdTable<ReceivedCall>;

  constructor(frame: ReceivedFrame, writer: FrameWriter, open: IdTable<ReceivedCall>) {
    this.request = requestOf(frame);
    this.queue = (frame.metadata as RequestMetadata | undefined)?.queue;
    this.keyName = (frame.metadata as RequestMetadata | undefined)?.keyName;
    this.id = frame.id;
    this.#writer = writer;
    this.#open = open;
  }

  decline(): void {
    this.declined = true;
    this.#open.delete(this.id);
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    if (!(final ? this.#open.delete(this.id) : this.#open.get(this.id))) return;
    try {
      this.#writer.write(responseFrame(this.id, response, final));
    } catch (tooLarge) {
      this.#writer.write(responseFrame(this.id, errorResponse(toStatus(tooLarge)), final));
    }
  }
}

/** The calls that the server has handed to the model, and whether they are paused or cancelled. */
export class IncomingCalls {
  readonly #writer: FrameWriter;
  readonly #open = new IdTable<ReceivedCall>();
  /** A pause or a cancellation comes on a socket of its own, so it may overtake its call. */
  readonly #early = new Map<number, CallFlags>();
  #lastPassed = 0;

  constructor(writer: FrameWriter) {
    this.#writer = writer;
  }

  open(frame: ReceivedFrame): ReceivedCall {
    const call = new ReceivedCall(frame, this.#writer, this.#open);
    if (this.#early.size > 0) Object.assign(call, this.#early.get(frame.id));
    this.#open.add(frame.id, call);
    return call;
  }

  /** Every call up to this one has been opened or skipped. */
  passed(id: number): void {
    this.#lastPassed = id;
    if (this.#early.size === 0) return;
    for (const early of this.#early.keys()) if (early <= id) this.#early.delete(early);
  }

  update(id: number, flags: CallFlags): void {
    const call = this.#open.get(id);
    if (call) Object.assign(call, flags).changed?.();
    else if (id > this.#lastPassed) this.#early.set(id, { ...this.#early.get(id), ...flags });
  }
}
