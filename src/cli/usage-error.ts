/** A command line that cannot be obeyed. The message is complete: print it without a stack. */
export class UsageError extends Error {
  override readonly name = "UsageError";
}
