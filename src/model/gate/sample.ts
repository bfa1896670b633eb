import { type Clock, US_PER_SECOND } from "../../base/clock.ts";
import { Queue } from "../../base/queue.ts";
import type { Gate } from "../../config/gate.ts";
import { bytesOf, bytesOfRequest, copiesOf } from "../../contract/copies.ts";
import type { InferRequest, InferResponse } from "../../contract/inference.ts";
import type { Tensor } from "../../tensor/tensor.ts";

/** A request, and the outputs of all its responses in order. It owns its bytes. */
export interface Example {
  readonly request: InferRequest;
  readonly outputs: readonly Tensor[];
  /** How many classes each of these outputs holds in place of its numbers, as in a recording. */
  readonly classes?: ReadonlyMap<string, number>;
}

/** Sees the responses to one request. */
export type ExampleTaker = (response: InferResponse | undefined, final: boolean, cancelled: boolean) => void;

/** So that a busy model copies few of its requests. */
const TAKE_EVERY_US = US_PER_SECOND / 10;

/** Recent requests that succeeded, with their answers. It is never written anywhere. */
export class Sample {
  readonly gate: Gate;
  readonly #clock: Clock;
  /** Oldest first. */
  readonly #kept = new Queue<{ readonly example: Example; readonly bytes: number }>();
  #keptBytes = 0;
  /** Of the streams that are being taken. It has the same bound. */
  #unfinishedBytes = 0;
  /** Runs ahead of the clock with each request taken, and may by as many as the sample holds. */
  #dueUs = 0;

  constructor(gate: Gate, clock: Clock) {
    this.gate = gate;
    this.#clock = clock;
  }

  examples(): Example[] {
    return Array.from(this.#kept, ({ example }) => example);
  }

  /** Undefined for a request that is not taken. Its inputs must last until its final response. */
  takerFor(request: InferRequest): ExampleTaker | undefined {
    const { maxRequests, maxBytes } = this.gate;
    const nowUs = this.#clock.nowUs();
    if (request.sequenceId !== undefined || this.#dueUs - nowUs >= maxRequests * TAKE_EVERY_US)
      return undefined;
    const requestBytes = bytesOfRequest(request);
    if (requestBytes > maxBytes) return undefined;
    this.#dueUs = Math.max(this.#dueUs, nowUs) + TAKE_EVERY_US;

    let outputs: Tensor[] | undefined = [];
    let bytes = 0;
    return (response, final, cancelled) => {
      if (!outputs) return;
      this.#unfinishedBytes -= bytes;
      bytes += bytesOf(response?.outputs ?? []);
      if (response?.error || cancelled || bytes + Math.max(requestBytes, this.#unfinishedBytes) > maxBytes) {
        outputs = undefined;
        return;
      }
      outputs.push(...copiesOf(response?.outputs ?? []));
      if (final) this.add({ request: { ...request, inputs: copiesOf(request.inputs) }, outputs });
      else this.#unfinishedBytes += bytes;
    };
  }

  /** The oldest go to make room. */
  add(example: Example): void {
    const { maxRequests, maxBytes } = this.gate;
    const bytes = bytesOfExample(example);
    if (bytes > maxBytes) return;
    this.#kept.push({ example, bytes });
    this.#keptBytes += bytes;
    while (this.#kept.size > maxRequests || this.#keptBytes > maxBytes)
      this.#keptBytes -= this.#kept.shift()?.bytes ?? 0;
  }
}

export function bytesOfExample({ request, outputs }: Example): number {
  return bytesOfRequest(request) + bytesOf(outputs);
}
