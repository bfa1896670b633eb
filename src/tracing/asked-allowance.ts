import type { TraceOrigin } from "./sink.ts";

const MIB = 1024 * 1024;

export const MAX_ASKED_BYTES = 256 * MIB;
/** A trace may get a file of its own, which takes a block of the disk. */
export const LEAST_TRACE_BYTES = 4096;

/** W3C Trace Context. A later version may add fields, and ids of all zeros are invalid. */
const TRACEPARENT = /^(?!ff|00.{53}.)[\da-f]{2}-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2}(?=$|-)/;

/** The request's `traceparent`, if it is valid. */
export function traceparentOf(origin: TraceOrigin | undefined): string | undefined {
  const sent = origin?.traceHeaders?.traceparent;
  return typeof sent === "string" ? TRACEPARENT.exec(sent)?.[0] : undefined;
}

/** How much clients may have written to trace files under one set of settings, so that none can fill the disk. */
export class AskedAllowance {
  readonly #warn: (message: string) => void;
  #bytes = 0;
  #hasWarned = false;

  constructor(warn: (message: string) => void) {
    this.#warn = warn;
  }

  /** Whether the request asks for a trace, and may have one. */
  grants(origin: TraceOrigin): boolean {
    const traceparent = traceparentOf(origin);
    if (!traceparent || (Number.parseInt(traceparent.slice(-2), 16) & 1) === 0) return false;
    if (this.#bytes < MAX_ASKED_BYTES) return true;
    if (!this.#hasWarned) {
      this.#warn(
        `the traces that clients asked for have taken ${MAX_ASKED_BYTES / MIB} MiB, so a sampled traceparent ` +
          "no longer gets one. Set the trace level again to go on.",
      );
    }
    this.#hasWarned = true;
    return false;
  }

  began(): void {
    this.#bytes += LEAST_TRACE_BYTES;
  }

  written(bytes: number): void {
    this.#bytes += Math.max(bytes - LEAST_TRACE_BYTES, 0);
  }
}
