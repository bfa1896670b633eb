import type { Trace } from "../contract/call.ts";

/** One request's way through one model. */
interface Span {
  readonly id: number;
  readonly parentId: number | undefined;
  readonly model: string;
  readonly version: number;
  readonly marks: readonly { readonly name: string; readonly atUs: number }[];
}

/** A sampled request, with all the calls that were made for it. A parent comes before its children. */
export interface FinishedTrace {
  readonly requestId: string;
  readonly spans: readonly Span[];
}

/** Spans and marks of one request: a stream or a loop of BLS calls could make them without end. */
export const MAX_ENTRIES = 10_000;

const UNRECORDED: Trace = { mark: (): void => {}, child: (): Trace => UNRECORDED, end: (): void => {} };

/** Collects the spans of one sampled request, and hands them over when the last has ended. */
export class Recording {
  readonly #requestId: string;
  readonly #nextId: () => number;
  readonly #finished: (trace: FinishedTrace) => void;
  readonly #spans: Span[] = [];
  #openSpans = 0;
  #entries = 0;
  #done = false;

  constructor(requestId: string, nextId: () => number, finished: (trace: FinishedTrace) => void) {
    this.#requestId = requestId;
    this.#nextId = nextId;
    this.#finished = finished;
  }

  begin(model: string, version: number, parentId: number | undefined): Trace {
    if (this.#done || this.#entries >= MAX_ENTRIES) return UNRECORDED;
    const id = this.#nextId();
    const marks: Span["marks"][number][] = [];
    this.#spans.push({ id, parentId, model, version, marks });
    this.#entries += 1;
    this.#openSpans += 1;
    let ended = false;
    return {
      mark: (name, atUs): void => {
        // Past the bound only repeats are dropped, so that a long stream still shows its end.
        if (this.#done || (this.#entries >= MAX_ENTRIES && marks.some((mark) => mark.name === name))) return;
        this.#entries += 1;
        marks.push({ name, atUs });
      },
      child: (childModel, childVersion): Trace => this.begin(childModel, childVersion, id),
      end: (): void => {
        if (ended) return;
        ended = true;
        this.#spanEnded();
      },
    };
  }

  #spanEnded(): void {
    this.#openSpans -= 1;
    if (this.#openSpans > 0) return;
    this.#done = true;
    this.#finished({ requestId: this.#requestId, spans: this.#spans });
  }
}
