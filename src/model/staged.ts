/** A change that is ready but not in effect. Disposing it undoes it, unless it has been committed. */
export interface Staged extends AsyncDisposable {
  /** Cannot fail. */
  commit(): void;
}

/** Waits for every start. If any fails, disposes the rest and throws the first failure. */
export async function allOrNone<T extends AsyncDisposable>(starts: readonly Promise<T>[]): Promise<T[]> {
  const outcomes = await Promise.allSettled(starts);
  const started = outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? [outcome.value as T] : []));
  const failure = outcomes.find((outcome) => outcome.status === "rejected");
  if (!failure) return started;
  await Promise.all(started.map((each) => each[Symbol.asyncDispose]()));
  throw failure.reason;
}
