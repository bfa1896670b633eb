import type { Call } from "../contract/call.ts";
import type { InferResponse } from "../contract/inference.ts";
import { PING_EVERY_BYTES } from "./messages.ts";
import type { Worker } from "./worker.ts";

/** What a response costs to hold, beside its tensors. */
const RESPONSE_OVERHEAD_BYTES = 512;

/** Pauses a model's call to another when the model says so, and when its worker is too busy to say anything. */
export class StreamWindow {
  readonly call: Call;
  readonly #worker: Worker;
  #pausedByModel = false;
  #unconfirmedBytes = 0;
  #pinging = false;

  constructor(call: Call, worker: Worker) {
    this.call = call;
    this.#worker = worker;
  }

  setPaused(paused: boolean): void {
    this.#pausedByModel = paused;
    this.#update();
  }

  sent({ outputs }: InferResponse): void {
    this.#unconfirmedBytes += outputs.reduce((sum, { data }) => sum + data.length, RESPONSE_OVERHEAD_BYTES);
    this.#update();
  }

  #update(): void {
    const bytes = this.#unconfirmedBytes;
    if (bytes >= PING_EVERY_BYTES && !this.#pinging) {
      this.#pinging = true;
      const confirm = (): void => {
        this.#pinging = false;
        this.#unconfirmedBytes -= bytes;
        this.#update();
      };
      this.#worker.invokeNow({ op: "ping" }).then(confirm, () => {}); // A worker's end cancels its calls.
    }
    this.call.setPaused(this.#pausedByModel || bytes >= 2 * PING_EVERY_BYTES);
  }
}
