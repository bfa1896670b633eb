import { join } from "node:path";
import { withDeadline } from "../base/abort.ts";
import { systemClock, US_PER_SECOND } from "../base/clock.ts";
import { Rejection } from "./bench.ts";
import { rewritten } from "./config-text.ts";
import { configured, type PresentModel, settingsOf } from "./configure.ts";
import type { Engine, EngineInput, Variant } from "./engines/engine.ts";
import { installEngines } from "./engines/python.ts";
import { ENGINES, makeVariant } from "./engines/table.ts";
import type { ModelFiles } from "./server-slot.ts";
import type { Settings } from "./settings.ts";

/** A model that is tuned. It makes the files for any of its settings, and each engine's variant once. */
export class TunedModel {
  readonly present: PresentModel;
  readonly #input: EngineInput | undefined;
  readonly #engineSecs: number;
  readonly #variants = new Map<string, Variant>();

  /** Without `input` it keeps its engine. A variant gets `engineSecs` to be made. */
  constructor(present: PresentModel, input: EngineInput | undefined, engineSecs: number) {
    this.present = present;
    this.#input = input;
    this.#engineSecs = engineSecs;
  }

  get settings(): Settings {
    return settingsOf(this.present.served);
  }

  get engines(): string[] {
    return this.#input ? ENGINES.map(({ name }) => name) : [];
  }

  /** Returns the errors of what could not be installed. */
  async installEngines(abort: AbortSignal): Promise<string[]> {
    return this.#input ? installEngines(this.#input, abort) : [];
  }

  /** Of an engine whose files have been asked for. */
  notesOn(engine: string): readonly string[] {
    return this.#variants.get(engine)?.notes ?? [];
  }

  /** Rejects with a `Rejection` if the engine cannot serve the model. */
  async filesFor(settings: Settings, abort: AbortSignal): Promise<ModelFiles> {
    const engine = ENGINES.find(({ name }) => name === settings.engine);
    const variant = engine && (this.#variants.get(engine.name) ?? (await this.#make(engine, abort)));
    const version = String(this.#input?.model.version);
    return {
      model: settings.model,
      text: rewritten(this.present.text, configured(this.present, settings, variant)),
      added: new Map(variant?.files.map(({ name, path }) => [join(version, name), path])),
    };
  }

  async #make(engine: Engine, abort: AbortSignal): Promise<Variant> {
    const late = (): Error =>
      new Rejection(`it took over ${Math.round(this.#engineSecs)} s to prepare. Raise --time-budget-secs`);
    const made = await withDeadline(systemClock, this.#engineSecs * US_PER_SECOND, late, abort, (stop) =>
      makeVariant(engine, this.#input as EngineInput, stop),
    );
    if ("reason" in made) throw new Rejection(made.reason);
    this.#variants.set(engine.name, made);
    return made;
  }
}
