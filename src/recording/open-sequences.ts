/** Clients abandon sequences, so the one that has been quiet longest makes way. */
const MAX_OPEN = 4096;

/** A sequence that is being recorded. */
export interface OpenSequence {
  readonly model: string;
  readonly key: string;
  readonly number: number;
  steps: number;
}

/** Once a sequence has left, none of its later steps is recorded. */
export class OpenSequences {
  readonly #byKey = new Map<string, OpenSequence>();
  readonly #countByModel = new Map<string, number>();
  #lastNumber = 0;

  has(model: string): boolean {
    return this.#countByModel.has(model);
  }

  open(model: string, key: string): OpenSequence {
    if (this.#byKey.size >= MAX_OPEN) this.remove(this.#byKey.values().next().value);
    const sequence = { model, key, number: ++this.#lastNumber, steps: 0 };
    this.#byKey.set(key, sequence);
    this.#countByModel.set(model, (this.#countByModel.get(model) ?? 0) + 1);
    return sequence;
  }

  find(key: string): OpenSequence | undefined {
    const sequence = this.#byKey.get(key);
    if (sequence && this.#byKey.delete(key)) this.#byKey.set(key, sequence);
    return sequence;
  }

  /** Harmless if a later sequence has taken its id. */
  remove(sequence: OpenSequence | undefined): void {
    if (!sequence || this.#byKey.get(sequence.key) !== sequence) return;
    this.#byKey.delete(sequence.key);
    const left = (this.#countByModel.get(sequence.model) ?? 0) - 1;
    if (left > 0) this.#countByModel.set(sequence.model, left);
    else this.#countByModel.delete(sequence.model);
  }

  /** Of every model, if none is named. */
  removeAll(model: string | undefined): void {
    for (const sequence of this.#byKey.values()) {
      if (model === undefined || sequence.model === model) this.remove(sequence);
    }
  }
}
