import type { TraceOptions } from "./options.ts";
import { isOn, obstacle } from "./settings.ts";
import type { FinishedTrace, TraceChannel, TraceSink } from "./sink.ts";

/** Picks requests under one set of settings. A change of settings makes a new sampler. */
export class Sampler {
  readonly #settings: TraceOptions;
  /** Undefined while tracing is off, and once the last trace is in. */
  #channel: TraceChannel | undefined;
  #sampling: boolean;
  #count: number;
  #seen = 0;
  #unfinished = 0;

  constructor(settings: TraceOptions, sink: TraceSink) {
    this.#settings = settings;
    this.#count = settings.count;
    this.#sampling = isOn(settings) && obstacle(settings) === undefined && settings.count !== 0;
    this.#channel = this.#sampling ? sink.open(settings) : undefined;
  }

  /** With the count that is left. */
  get settings(): TraceOptions {
    return { ...this.#settings, count: this.#count };
  }

  /** Whether to trace the next request. If so, `finished` must follow. */
  picks(): boolean {
    if (!this.#sampling) return false;
    this.#seen += 1;
    if (this.#seen < this.#settings.rate) return false;
    this.#seen = 0;
    this.#unfinished += 1;
    if (this.#count > 0) this.#count -= 1;
    this.#sampling = this.#count !== 0;
    return true;
  }

  readonly finished = (trace: FinishedTrace): void => {
    this.#unfinished -= 1;
    this.#channel?.add(trace);
    this.#closeIfDone();
  };

  /** Traces that are under way still end under these settings. */
  retire(): void {
    this.#sampling = false;
    this.#closeIfDone();
  }

  #closeIfDone(): void {
    if (this.#sampling || this.#unfinished > 0) return;
    this.#channel?.close(this.#count === 0);
    this.#channel = undefined;
  }
}
