import type { TraceOptions } from "./options.ts";

/** One request's way through one model. */
export interface Span {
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

/** Takes the traces that were sampled under one set of settings. Its methods neither throw nor wait. */
export interface TraceChannel {
  add(trace: FinishedTrace): void;
  /** No more will come: because the count has run out (true), or the settings have changed (false). */
  close(countReached: boolean): void;
}

/** Where traces go. Disposal closes the open channels and waits until their traces are out. */
export interface TraceSink extends AsyncDisposable {
  open(settings: TraceOptions): TraceChannel;
}
