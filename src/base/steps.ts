/** Long work that yields wherever other requests should get a turn. Short work never yields. */
export type Steps<T> = Generator<void, T, void>;

/** Under a millisecond of reading or writing. */
export const SLICE_BYTES = 128 * 1024;

/** Counts work across tensors, so that many small ones yield as often as one large one. */
export class Pace {
  #doneBytes = 0;

  /** Records work, and says whether it is time to yield. */
  due(bytes: number): boolean {
    this.#doneBytes += bytes;
    if (this.#doneBytes < SLICE_BYTES) return false;
    this.#doneBytes = 0;
    return true;
  }
}
