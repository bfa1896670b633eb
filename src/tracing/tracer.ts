import type { Clock } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import { invalid, shorten } from "../base/status.ts";
import type { Trace } from "../contract/call.ts";
import { FileSink } from "./file-sink.ts";
import type { TraceOptions } from "./options.ts";
import { Sampler } from "./sampler.ts";
import type { TraceSettings, TraceSettingsService } from "./settings.ts";
import { applyChanges, type Overrides, obstacle, showSettings } from "./settings.ts";
import type { TraceOrigin, TraceSink } from "./sink.ts";
import { TraceFiles } from "./trace-files.ts";

export interface TracerParts {
  readonly clock: Clock;
  readonly log: Log;
  modelExists(name: string): boolean;
}

/** A model's settings outlast its unloading, until this many models have their own. */
const REMEMBERED_MODELS = 1024;

interface Choice {
  readonly overrides: Overrides;
  readonly sampler: Sampler;
}

/** Decides which requests are traced. A model's settings fall back on the global ones, and those on the flags. */
export class Tracer implements TraceSettingsService, AsyncDisposable {
  readonly #options: TraceOptions;
  readonly #parts: TracerParts;
  readonly #sink: TraceSink;
  readonly #models = new Map<string, Choice>();
  #global: Choice;

  /** Loads OpenTelemetry's libraries only in its mode. Throws a StatusError for a bad setting. */
  static async start(options: TraceOptions, parts: TracerParts): Promise<Tracer> {
    if (!options.openTelemetry) return new Tracer(options, parts);
    const { OpenTelemetrySink } = await import("./opentelemetry/sink.ts");
    return new Tracer(options, parts, new OpenTelemetrySink(options.openTelemetry, parts.clock, parts.log));
  }

  /** It owns the sink. */
  constructor(
    options: TraceOptions,
    parts: TracerParts,
    sink: TraceSink = new FileSink(new TraceFiles(options.file, parts.clock, parts.log), parts.log),
  ) {
    const reason = obstacle(options);
    if (reason) parts.log.warn(`no request will be traced: ${reason}`);
    this.#options = options;
    this.#parts = parts;
    this.#sink = sink;
    this.#global = { overrides: {}, sampler: new Sampler(options, this.#sink) };
  }

  /** The caller ends the trace. */
  sample(model: string, version: number, requestId: string, origin?: TraceOrigin): Trace | undefined {
    const { sampler } = this.#models.size === 0 ? this.#global : (this.#models.get(model) ?? this.#global);
    return sampler.sample(model, version, requestId, origin);
  }

  get(model: string): TraceSettings {
    if (model !== "" && !this.#parts.modelExists(model)) {
      throw invalid(
        `Request for unknown model : ${shorten(model)}. Load it first, or use the global settings.`,
      );
    }
    return showSettings((this.#models.get(model) ?? this.#global).sampler.settings);
  }

  update(model: string, changes: Readonly<Record<string, unknown>>): TraceSettings {
    const current = this.get(model);
    if (Object.keys(changes).length === 0) return current; // This is how gRPC clients read the settings.
    if (model === "") this.#updateGlobal(changes, current);
    else this.#updateModel(model, changes, current);
    return this.get(model);
  }

  /** Writes the traces that have ended. */
  async [Symbol.asyncDispose](): Promise<void> {
    for (const { sampler } of [this.#global, ...this.#models.values()]) sampler.retire();
    await this.#sink[Symbol.asyncDispose]();
  }

  #updateGlobal(changes: Readonly<Record<string, unknown>>, current: TraceSettings): void {
    // A count that is partly spent stays so, whether it came from a client or from the flags.
    const { count } = this.#global.sampler.settings;
    const overrides = applyChanges({ ...this.#global.overrides, count }, changes, current);
    check({ ...this.#options, ...overrides });
    this.#global = this.#replace(this.#global, this.#options, overrides);
    for (const [model, choice] of this.#models) {
      this.#models.set(model, this.#replace(choice, this.#global.sampler.settings, overridesOf(choice)));
    }
  }

  #updateModel(model: string, changes: Readonly<Record<string, unknown>>, current: TraceSettings): void {
    const old = this.#models.get(model);
    const inherited = this.#global.sampler.settings;
    const overrides = applyChanges(old ? overridesOf(old) : {}, changes, current);
    check({ ...inherited, ...overrides });
    if (Object.keys(overrides).length === 0) this.#forget(model);
    else this.#models.set(model, this.#replace(old, inherited, overrides));

    if (this.#models.size <= REMEMBERED_MODELS) return;
    for (const name of this.#models.keys()) if (!this.#parts.modelExists(name)) this.#forget(name);
  }

  #replace(old: Choice | undefined, inherited: TraceOptions, overrides: Overrides): Choice {
    old?.sampler.retire();
    return { overrides, sampler: new Sampler({ ...inherited, ...overrides }, this.#sink) };
  }

  #forget(model: string): void {
    this.#models.get(model)?.sampler.retire();
    this.#models.delete(model);
  }
}

/** With what is left of a model's own count. */
function overridesOf({ overrides, sampler }: Choice): Overrides {
  return overrides.count === undefined ? overrides : { ...overrides, count: sampler.settings.count };
}

function check(settings: TraceOptions): void {
  const reason = obstacle(settings);
  if (reason) throw invalid(`Attempting to set invalid trace setting: ${reason}`);
}
