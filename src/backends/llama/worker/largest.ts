/** Finds the best logits. This runs over the whole vocabulary for each token, while a GPU waits. */

/** Largest first, and the earlier of equals. Fewer if the rest are minus infinity or not numbers. */
export function indicesOfLargest(values: Float32Array, count: number): number[] {
  const top: number[] = [];
  let floor = count > 0 ? Number.NEGATIVE_INFINITY : Number.POSITIVE_INFINITY;
  for (let at = nextAbove(values, 0, floor); at < values.length; at = nextAbove(values, at + 1, floor)) {
    const value = values[at] as number;
    let place = Math.min(top.length, count - 1);
    for (; place > 0 && (values[top[place - 1] as number] as number) < value; place--)
      top[place] = top[place - 1] as number;
    top[place] = at;
    if (top.length === count) floor = values[top[count - 1] as number] as number;
  }
  return top;
}

function nextAbove(values: Float32Array, start: number, floor: number): number {
  const { length } = values;
  let at = start;
  // Eight at a time takes about half as long.
  while (
    at + 8 <= length &&
    (values[at] as number) <= floor &&
    (values[at + 1] as number) <= floor &&
    (values[at + 2] as number) <= floor &&
    (values[at + 3] as number) <= floor &&
    (values[at + 4] as number) <= floor &&
    (values[at + 5] as number) <= floor &&
    (values[at + 6] as number) <= floor &&
    (values[at + 7] as number) <= floor
  )
    at += 8;
  while (at < length && !((values[at] as number) > floor)) at++;
  return at;
}
