/** Writes a line to standard output, and waits until it has left. A reader that has gone is no error. */
export function print(text: string): Promise<unknown> {
  return new Promise((resolve) => process.stdout.on("error", resolve).write(`${text.trimEnd()}\n`, resolve));
}
