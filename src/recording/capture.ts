import type { StatusError } from "../base/status.ts";
import type { Steps } from "../base/steps.ts";
import { copiesOf } from "../contract/copies.ts";
import type { Parameters } from "../contract/inference.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { RecordedRequest, RecordedResponse, TrafficRecord } from "./record.ts";
import type { Reason } from "./tally.ts";
import { isWellFormed } from "./well-formed.ts";

/** About what the objects of a request, a response, a tensor or a parameter take. */
const OBJECT_BYTES = 256;
const REFUSALS: readonly string[] = [
  "UNAVAILABLE",
  "UNAUTHENTICATED",
  "PERMISSION_DENIED",
  "RESOURCE_EXHAUSTED",
];
/**
 * Triton's words, for where there is no code to tell by. The last two are for a sequence that has timed out, and
 * for one on a route that has none.
 */
const REFUSAL_WORDS =
  /^Request for unknown model|Exceeds maximum queue size|Request timeout expired|must specify the START flag|non-empty correlation ID/;

export type Answer = Omit<RecordedResponse, "afterUs">;

/** A request as it arrives. Its time is by the recorder's clock. */
export type Arrival = Omit<TrafficRecord, "durationUs" | "responses" | "cancelled" | "sequence">;

export type Outcome = Omit<TrafficRecord, "sequence"> | Reason;

export interface CaptureOwner {
  /** False if there is no memory for so much more. */
  hold(bytes: number): boolean;
  /** Called once. All that was held is free again. */
  ended(outcome: Outcome, detail?: string): void;
}

/** A sampled request while it is answered. It copies what it keeps. After its end, every call is harmless. */
export class Capture {
  readonly #owner: CaptureOwner;
  #arrival: Arrival | undefined;
  #responses: RecordedResponse[] = [];

  constructor(arrival: Arrival, owner: CaptureOwner) {
    this.#owner = owner;
    this.#arrival = arrival;
    const { request } = arrival;
    const inputs = this.#keep(request.inputs, request.parameters, textBytes(request));
    if (inputs) this.#arrival = { ...arrival, request: { ...request, inputs } };
  }

  get open(): boolean {
    return this.#arrival !== undefined;
  }

  respond({ outputs: given, parameters, error }: Answer, atUs: number, version = ""): void {
    const arrival = this.#arrival;
    if (!arrival) return;
    if (error && this.#responses.length === 0 && isCircumstance(error)) {
      this.drop("refused");
      return;
    }
    const outputs = this.#keep(given, parameters, error?.message.length ?? 0);
    if (!outputs) return;
    if (version && !arrival.answeredVersion) this.#arrival = { ...arrival, answeredVersion: version };
    this.#responses.push({ afterUs: Math.max(atUs - arrival.arrivedUs, 0), outputs, parameters, error });
  }

  /** For outputs that the client got in another form than the model gave. */
  *convertOutputs(convert: (output: Tensor) => Steps<Tensor>): Steps<void> {
    for (const [at, response] of this.#responses.entries()) {
      const outputs: Tensor[] = [];
      for (const output of response.outputs) outputs.push(yield* convert(output));
      this.#responses[at] = { ...response, outputs };
    }
  }

  /** Without a time, it ended with its last response. */
  finish(cancelled: boolean, atUs?: number): void {
    const arrival = this.#arrival;
    if (!arrival) return;
    const responses = this.#responses;
    const durationUs =
      atUs === undefined ? (responses.at(-1)?.afterUs ?? 0) : Math.max(atUs - arrival.arrivedUs, 0);
    this.#end({ ...arrival, durationUs, responses, cancelled });
  }

  drop(reason: Reason, detail?: string): void {
    if (this.#arrival) this.#end(reason, detail);
  }

  #end(outcome: Outcome, detail?: string): void {
    this.#arrival = undefined;
    this.#responses = [];
    this.#owner.ended(outcome, detail);
  }

  #keep(tensors: readonly Tensor[], parameters: Parameters, otherBytes: number): Tensor[] | undefined {
    let bytes = OBJECT_BYTES + otherBytes;
    for (const { name, data } of tensors) bytes += OBJECT_BYTES + name.length + data.length;
    for (const [name, value] of parameters) bytes += OBJECT_BYTES + name.length + String(value).length;
    if (!this.#owner.hold(bytes)) this.drop("memory");
    else if (!tensors.every(isWellFormed)) this.drop("unreadable", "a tensor's data does not fill its shape");
    else return copiesOf(tensors);
    return undefined;
  }
}

function textBytes({ id, outputs }: RecordedRequest): number {
  return outputs.reduce((bytes, name) => bytes + OBJECT_BYTES + name.length, id.length);
}

/** Such an error says nothing of the model, and a replay would take its absence for a difference. */
function isCircumstance({ code, message }: StatusError): boolean {
  return REFUSALS.includes(code) || REFUSAL_WORDS.test(message);
}
