import type { Trace } from "../contract/call.ts";
import type { TraceOptions } from "./options.ts";

/** How a client's request came in. */
export interface TraceOrigin {
  /** On the clock. */
  readonly arrivedUs: number;
  readonly timing?: { readonly requestId: string } | undefined;
  /** By lower-case name. Only `traceparent` and `tracestate` are read. */
  readonly traceHeaders?: Readonly<Record<string, string | string[] | undefined>> | undefined;
}

export interface TracedRequest {
  readonly model: string;
  readonly version: number;
  readonly id: string;
  readonly origin: TraceOrigin | undefined;
  /** It is traced because its client asked for that. */
  readonly isAskedFor: boolean;
}

/** Takes the requests that are sampled under one set of settings. Its methods neither throw nor wait. */
export interface TraceChannel {
  /** Whether the traces that clients ask for use up the count. If not, they outlast it. */
  readonly countsAsked: boolean;
  /** Whether the client has asked for a trace. It then gets one, whatever the rate. */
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
