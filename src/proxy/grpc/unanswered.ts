const MAX_BYTES = 64 * 1024 * 1024;
/** About what the objects of a piece take. */
const OVERHEAD_BYTES = 256;

/**
 * What calls have sent before their answers began, for the case that the upstream refuses them unread. That happens
 * within moments, so the oldest call makes way.
 */
export class Unanswered {
  readonly #sent = new Map<object, Buffer[]>();
  #bytes = 0;

  begin(call: object): void {
    this.#sent.set(call, []);
  }

  add(call: object, piece: Buffer): void {
    if (!this.#sent.get(call)?.push(piece)) return;
    this.#bytes += piece.length + OVERHEAD_BYTES;
    while (this.#bytes > MAX_BYTES) this.forget(this.#sent.keys().next().value as object);
  }

  /** All of it, or undefined. */
  sentBy(call: object): readonly Buffer[] | undefined {
    return this.#sent.get(call);
  }

  forget(call: object): void {
    for (const piece of this.#sent.get(call) ?? []) this.#bytes -= piece.length + OVERHEAD_BYTES;
    this.#sent.delete(call);
  }
}
