import type { Trace } from "../contract/call.ts";
import type { TraceOptions } from "./options.ts";
import { isOn, obstacle } from "./settings.ts";
import type { TraceChannel, TraceOrigin, TraceSink } from "./sink.ts";

const MAX_REQUEST_ID_CHARACTERS = 1024;

/** Picks requests under one set of settings. A change of settings makes a new sampler. */
export class Sampler {
  readonly #settings: TraceOptions;
  /** Undefined while tracing is off. */
  #channel: TraceChannel | undefined;
  #count: number;
  #seen = 0;

  constructor(settings: TraceOptions, sink: TraceSink) {
    this.#settings = settings;
    this.#count = settings.count;
    this.#channel = isOn(settings) && obstacle(settings) === undefined ? sink.open(settings) : undefined;
  }

  /** With the count that is left. */
  get settings(): TraceOptions {
    return { ...this.#settings, count: this.#count };
  }

  /** The caller ends the trace. */
  sample(model: string, version: number, id: string, origin: TraceOrigin | undefined): Trace | undefined {
    const channel = this.#channel;
    if (!channel || (channel.countsAsked && this.#count === 0)) return undefined;
    const isAskedFor = origin !== undefined && channel.isAskedFor(origin);
    if (!isAskedFor && !this.#picks()) return undefined;
    const isCounted = !isAskedFor || channel.countsAsked;
    if (isCounted && this.#count > 0) this.#count -= 1;
    const trace = channel.begin({
      model,
      version,
      id: id.slice(0, MAX_REQUEST_ID_CHARACTERS),
      origin,
      isAskedFor,
    });
    if (isCounted && this.#count === 0) channel.close(true);
    return trace;
  }

  retire(): void {
    this.#channel?.close(this.#count === 0);
    this.#channel = undefined;
  }

  #picks(): boolean {
    const { rate } = this.#settings;
    if (rate === 0 || this.#count === 0) return false;
    this.#seen += 1;
    if (this.#seen < rate) return false;
    this.#seen = 0;
    return true;
  }
}
