import type { Stats } from "node:fs";
import { unlessAborted } from "../../base/abort.ts";
import type { Reaper, ScratchFolder } from "../../worker/reaper.ts";
import { unpack } from "./unpack.ts";

interface UnpackedArchive {
  readonly folder: Promise<ScratchFolder>;
  readonly stop: AbortController;
  users: number;
}

/** One unpacked copy of each archive, for as long as it has a user. An archive that changes is another. */
export class UnpackedArchives {
  readonly #reaper: Reaper;
  readonly #copies = new Map<string, UnpackedArchive>();

  constructor(reaper: Reaper) {
    this.#reaper = reaper;
  }

  async open(
    archive: string,
    { dev, ino, size, ctimeMs }: Stats,
    abort: AbortSignal,
  ): Promise<ScratchFolder> {
    abort.throwIfAborted();
    const key = [dev, ino, size, ctimeMs].join();
    const copy = this.#copies.get(key) ?? this.#begin(archive);
    this.#copies.set(key, copy);
    copy.users += 1;
    let left: Promise<void> | undefined;
    const leave = (): Promise<void> => (left ??= this.#leave(key, copy));

    try {
      const { path } = await unlessAborted(abort, copy.folder);
      return { path, [Symbol.asyncDispose]: leave };
    } catch (error) {
      await leave();
      throw error;
    }
  }

  #begin(archive: string): UnpackedArchive {
    const stop = new AbortController();
    const folder = this.#reaper.scratchFolder().then(async (scratch) => {
      try {
        await unpack(archive, scratch.path, stop.signal);
        return scratch;
      } catch (error) {
        await scratch[Symbol.asyncDispose]();
        throw error;
      }
    });
    return { folder, stop, users: 0 };
  }

  async #leave(key: string, copy: UnpackedArchive): Promise<void> {
    copy.users -= 1;
    if (copy.users > 0) return;
    this.#copies.delete(key);
    copy.stop.abort();
    const folder = await copy.folder.catch(() => undefined);
    await folder?.[Symbol.asyncDispose]();
  }
}
