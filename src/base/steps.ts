/** Long work that yields wherever other requests should get a turn. Short work never yields. */
export type Steps<T> = Generator<void, T, void>;

/** Runs the first step at once, and the others in later turns while `isWanted`. */
export function runSteps(steps: Steps<void>, isWanted: () => boolean, fail: (thrown: unknown) => void): void {
  try {
    if (!isWanted()) steps.return();
    else if (!steps.next().done) setImmediate(runSteps, steps, isWanted, fail);
  } catch (thrown) {
    fail(thrown);
  }
}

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

/** For a caller that has no other requests to serve meanwhile, or little work. */
export function finishSteps<T>(steps: Steps<T>): T {
  for (let step = steps.next(); ; step = steps.next()) if (step.done) return step.value;
}
