import type { Trace } from "../contract/call.ts";
import type { TraceOptions } from "./options.ts";

/** How a client's request came in. */
export interface TraceOrigin {
  /** On the clock. */
  readonly arrivedUs: number;
  /** By lower-case name. Only `traceparent` and `tracestate` are read. */
  readonly traceHeaders?: Readonly<Record<string, string | string[] | undefined>> | undefined;
}

export interface TracedRequest {
  readonly model: string;
  readonly version: number;
  readonly id: string;
  readonly origin: TraceOrigin | undefined;
}

/** Takes the requests that are sampled under one set of settings. Its methods neither throw nor wait. */
export interface TraceChannel {
  /** Whether the client has asked for a trace. It then gets one, even after the count has run out. */
  isAskedFor(origin: TraceOrigin): boolean;
  /** The caller ends the trace. */
  begin(request: TracedRequest): Trace;
  /**
   * No more will be sampled: because the count has run out (true), or the settings have changed (false).
   * Traces that are under way still end here.
   */
  close(countReached: boolean): void;
}

/** Where traces go. Disposal closes the open channels and waits, within a bound, until their traces are out. */
export interface TraceSink extends AsyncDisposable {
  open(settings: TraceOptions): TraceChannel;
}
