/** Work that stops whenever it needs more of the text. */
export type Reading<T> = Generator<void, T, void>;
export type Emit = (text: string) => void;

/** A model's answer as it arrives. Where it was split makes no difference to what is read. */
export class IncomingText {
  #unread = "";
  #ended = false;
  /** What has been read since `remember`. */
  #remembered: string | undefined;

  add(piece: string, isLast: boolean): void {
    this.#unread += piece;
    this.#ended = isLast;
  }

  remember(): void {
    this.#remembered = "";
  }

  forget(): void {
    this.#remembered = undefined;
  }

  /** Back to `remember`. False if that has been forgotten. */
  rewind(): boolean {
    if (this.#remembered === undefined) return false;
    this.#unread = this.#remembered + this.#unread;
    this.forget();
    return true;
  }

  /** The next character, or none at the end. */
  *peek(): Reading<string | undefined> {
    while (this.#unread === "" && !this.#ended) yield;
    return this.#unread[0];
  }

  /** Reads this text if it comes next. */
  *skip(text: string): Reading<boolean> {
    while (this.#unread.length < text.length && text.startsWith(this.#unread) && !this.#ended) yield;
    if (!this.#unread.startsWith(text)) return false;
    this.#take(text.length);
    return true;
  }

  /** Reads the longest run of characters that `other` does not match. */
  *run(other: RegExp): Reading<string> {
    let run = "";
    while ((yield* this.peek()) !== undefined) {
      const end = this.#unread.search(other);
      run += this.#take(end < 0 ? this.#unread.length : end);
      if (end >= 0) break;
    }
    return run;
  }

  space(): Reading<string> {
    return this.run(/\S/);
  }

  /** Passes on the text up to `marker`, which stays unread. False if the text ends first. */
  *until(marker: string, emit: Emit): Reading<boolean> {
    for (;;) {
      const at = this.#unread.indexOf(marker);
      let end = at >= 0 ? at : this.#unread.length;
      if (at < 0 && !this.#ended) {
        end = Math.max(end - marker.length + 1, 0);
        while (!marker.startsWith(this.#unread.slice(end))) end++;
      }
      if (end > 0) emit(this.#take(end));
      if (at >= 0 || this.#ended) return at >= 0;
      yield;
    }
  }

  *rest(emit: Emit): Reading<void> {
    while ((yield* this.peek()) !== undefined) emit(this.#take(this.#unread.length));
  }

  /** Passes on a JSON string, object or array. It finds the end, and checks nothing. False if the text ends first. */
  *json(emit: Emit): Reading<boolean> {
    let depth = 0;
    let inString = false;
    let escaped = false;
    while ((yield* this.peek()) !== undefined) {
      for (let at = 0; at < this.#unread.length; at++) {
        const character = this.#unread[at] as string;
        if (escaped) escaped = false;
        else if (character === '"') inString = !inString;
        else if (inString) escaped = character === "\\";
        else if ("{[".includes(character)) depth++;
        else if ("}]".includes(character)) depth--;
        if (depth > 0 || inString) continue;
        emit(this.#take(at + 1));
        return true;
      }
      emit(this.#take(this.#unread.length));
    }
    return false;
  }

  #take(length: number): string {
    const taken = this.#unread.slice(0, length);
    this.#unread = this.#unread.slice(length);
    if (this.#remembered !== undefined) this.#remembered += taken;
    return taken;
  }
}
