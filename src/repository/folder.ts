/** What a repository knows of a folder that it has copied from elsewhere. */
export interface Contents {
  /** Of the original, for messages. */
  readonly address: string;
  /** Of the named entries of the original. What a model writes into the copy does not count. */
  digestOf(names: readonly string[]): string;
  /** Whether the copied files are as they came. Never rejects. */
  isIntact(): Promise<boolean>;
}

/** A model's files on a local disk. A temporary copy is removed when its last holder lets go. */
export class ModelFolder implements AsyncDisposable {
  readonly directory: string;
  readonly contents: Contents | undefined;
  readonly #copy: AsyncDisposable | undefined;
  readonly #first: AsyncDisposable;
  #holders = 0;

  /** Whoever opened the folder is its first holder. */
  constructor(directory: string, copy?: AsyncDisposable, contents?: Contents) {
    this.directory = directory;
    this.contents = contents;
    this.#copy = copy;
    this.#first = this.hold();
  }

  /** Whether it is the server's own, and so out of the repository's reach. */
  get isCopy(): boolean {
    return this.#copy !== undefined;
  }

  get isHeld(): boolean {
    return this.#holders > 0;
  }

  hold(): AsyncDisposable {
    this.#holders += 1;
    let released: Promise<void> | undefined;
    return { [Symbol.asyncDispose]: () => (released ??= this.#release()) };
  }

  /** The same files, for one more opener. */
  share(): ModelFolder {
    return new ModelFolder(this.directory, this.hold(), this.contents);
  }

  [Symbol.asyncDispose](): PromiseLike<void> {
    return this.#first[Symbol.asyncDispose]();
  }

  async #release(): Promise<void> {
    this.#holders -= 1;
    if (this.#holders === 0) await this.#copy?.[Symbol.asyncDispose]();
  }
}
