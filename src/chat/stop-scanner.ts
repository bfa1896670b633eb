/** Passes text on up to the first stop sequence. Where the text was split makes no difference. */
export class StopScanner {
  stopped = false;
  readonly #stops: readonly string[];
  /** The end of the text so far, which may turn out to begin a stop sequence. */
  #held = "";

  constructor(stops: readonly string[]) {
    this.#stops = stops;
  }

  /** The text that is now known to be part of the answer. */
  push(piece: string, last: boolean): string {
    if (this.stopped) return "";
    const text = this.#held + piece;
    const [first] = this.#stops
      .map((stop) => ({ start: text.indexOf(stop), length: stop.length }))
      .filter(({ start }) => start >= 0)
      .sort((a, b) => a.start + a.length - (b.start + b.length) || a.start - b.start);
    this.stopped = first !== undefined;
    const end = first?.start ?? (last ? text.length : this.#undecidedFrom(text));
    this.#held = text.slice(end);
    return text.slice(0, end);
  }

  #undecidedFrom(text: string): number {
    let from = text.length;
    for (const stop of this.#stops) {
      for (let at = Math.max(text.length - stop.length + 1, 0); at < from; at++) {
        if (text[at] === stop[0] && stop.startsWith(text.slice(at))) from = at;
      }
    }
    return from;
  }
}
