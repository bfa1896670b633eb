/** A model starts on something new only while it holds less than this many times what is free. */
const TO_START = 4;
/** What it has started may take more, so that it is seldom cut. */
const TO_GO_ON = 16;

/** Bytes that models share. However busy some are, they leave room for one that comes later. */
export class Shares {
  #free: number;
  readonly #held = new Map<string, number>();

  constructor(bytes: number) {
    this.#free = bytes;
  }

  mayStart(model: string): boolean {
    return (this.#held.get(model) ?? 0) < TO_START * this.#free;
  }

  take(model: string, bytes: number): boolean {
    const held = this.#held.get(model) ?? 0;
    if (bytes > this.#free || held >= TO_GO_ON * this.#free) return false;
    this.#held.set(model, held + bytes);
    this.#free -= bytes;
    return true;
  }

  release(model: string, bytes: number): void {
    const held = (this.#held.get(model) ?? 0) - bytes;
    if (held > 0) this.#held.set(model, held);
    else this.#held.delete(model);
    this.#free += bytes;
  }
}
