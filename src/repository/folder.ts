/** A model's files on a local disk. A temporary copy is removed when its last holder lets go. */
export class ModelFolder implements AsyncDisposable {
  readonly directory: string;
  readonly #copy: AsyncDisposable | undefined;
  readonly #first: AsyncDisposable;
  #holders = 0;

  /** Whoever opened the folder is its first holder. */
  constructor(directory: string, copy?: AsyncDisposable) {
    this.directory = directory;
    this.#copy = copy;
    this.#first = this.hold();
  }

  hold(): AsyncDisposable {
    this.#holders += 1;
    let released: Promise<void> | undefined;
    return { [Symbol.asyncDispose]: () => (released ??= this.#release()) };
  }

  [Symbol.asyncDispose](): PromiseLike<void> {
    return this.#first[Symbol.asyncDispose]();
  }

  async #release(): Promise<void> {
    this.#holders -= 1;
    if (this.#holders === 0) await this.#copy?.[Symbol.asyncDispose]();
  }
}
