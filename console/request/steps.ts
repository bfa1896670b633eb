/** Long work, which yields wherever the page may be drawn. */
export type Steps<T> = Generator<void, T, void>;

const SLICE_MS = 12;
const ITEMS_A_STEP = 2048;

/** Whether a loop should yield at this item. */
export function isDue(index: number): boolean {
  return index % ITEMS_A_STEP === ITEMS_A_STEP - 1;
}

export async function inSlices<T>(steps: Steps<T>, signal?: AbortSignal): Promise<T> {
  let sinceMs = performance.now();
  for (let step = steps.next(); ; step = steps.next()) {
    if (step.done) return step.value;
    if (performance.now() - sinceMs < SLICE_MS) continue;
    await new Promise((resolve) => setTimeout(resolve));
    signal?.throwIfAborted();
    sinceMs = performance.now();
  }
}

/** The texts of `count` items, with the separator between them. */
export function* joined(count: number, textAt: (index: number) => string, separator: string): Steps<string> {
  const pieces: string[] = [];
  for (let start = 0; start < count; start += ITEMS_A_STEP) {
    const length = Math.min(ITEMS_A_STEP, count - start);
    pieces.push(Array.from({ length }, (_, at) => textAt(start + at)).join(separator));
    yield;
  }
  return pieces.join(separator);
}
