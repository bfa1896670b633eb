import type { TensorActivity, Trace } from "../contract/call.ts";
import { copyOf } from "../tensor/payload.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { TensorAllowance } from "./tensor-allowance.ts";
import type { TracedTensor } from "./tensor-records.ts";

/** What is recorded. */
export interface Detail {
  readonly timestamps: boolean;
  /** Undefined unless tensors are. */
  readonly tensors: TensorAllowance | undefined;
}

/** One request's way through one model. */
interface Span {
  readonly id: number;
  readonly parentId: number | undefined;
  readonly model: string;
  readonly version: number;
  readonly marks: readonly { readonly name: string; readonly atUs: number }[];
  readonly tensors: readonly TracedTensor[];
}

/** A sampled request, with all the calls that were made for it. A parent comes before its children. */
export interface FinishedTrace {
  readonly requestId: string;
  readonly spans: readonly Span[];
  /** What it has taken from the allowance. Its receiver releases that. */
  readonly tensorBytes: number;
}

/** Spans, marks and tensors of one request: a stream or a loop of BLS calls could make them without end. */
export const MAX_ENTRIES = 10_000;

const UNRECORDED: Trace = { mark: (): void => {}, child: (): Trace => UNRECORDED, end: (): void => {} };

/** Collects the spans of one sampled request, and hands them over when the last has ended. */
export class TraceBuilder {
  readonly #requestId: string;
  readonly #detail: Detail;
  readonly #nextId: () => number;
  readonly #finished: (trace: FinishedTrace) => void;
  readonly #spans: Span[] = [];
  #openSpans = 0;
  #entries = 0;
  #tensorBytes = 0;
  #done = false;

  constructor(
    requestId: string,
    detail: Detail,
    nextId: () => number,
    finished: (trace: FinishedTrace) => void,
  ) {
    this.#requestId = requestId;
    this.#detail = detail;
    this.#nextId = nextId;
    this.#finished = finished;
  }

  begin(model: string, version: number, parentId: number | undefined): Trace {
    if (this.#done || this.#entries >= MAX_ENTRIES) return UNRECORDED;
    const id = this.#nextId();
    const marks: Span["marks"][number][] = [];
    const tensors: TracedTensor[] = [];
    this.#spans.push({ id, parentId, model, version, marks, tensors });
    this.#entries += 1;
    this.#openSpans += 1;
    let ended = false;
    return {
      mark: (name, atUs): void => {
        if (!this.#detail.timestamps) return;
        // Past the bound only repeats are dropped, so that a long stream still shows its end.
        if (this.#done || (this.#entries >= MAX_ENTRIES && marks.some((mark) => mark.name === name))) return;
        this.#entries += 1;
        marks.push({ name, atUs });
      },
      tensors: (activity, given): void => this.#keep(activity, given, tensors),
      child: (childModel, childVersion): Trace => this.begin(childModel, childVersion, id),
      end: (): void => {
        if (ended) return;
        ended = true;
        this.#spanEnded();
      },
    };
  }

  #keep(activity: TensorActivity, given: readonly Tensor[], kept: TracedTensor[]): void {
    const allowance = this.#detail.tensors;
    if (!allowance) return;
    for (const { name, datatype, shape, data } of given) {
      if (this.#done || this.#entries >= MAX_ENTRIES) return;
      this.#entries += 1;
      const fits = allowance.take(data.length, this.#tensorBytes);
      if (fits) this.#tensorBytes += data.length;
      kept.push({ activity, name, datatype, shape, data: fits ? copyOf(data) : undefined });
    }
  }

  #spanEnded(): void {
    this.#openSpans -= 1;
    if (this.#openSpans > 0) return;
    this.#done = true;
    this.#finished({ requestId: this.#requestId, spans: this.#spans, tensorBytes: this.#tensorBytes });
  }
}
