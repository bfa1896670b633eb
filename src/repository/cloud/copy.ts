import { setMaxListeners } from "node:events";
import { link, lstat, mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { onAbort } from "../../base/abort.ts";
import type { Contents } from "../folder.ts";
import type { Bucket, Part } from "./bucket.ts";
import type { StoredObject } from "./driver.ts";
import type { Manifest } from "./manifest.ts";

const REQUESTS_AT_ONCE = 8;
const PART_BYTES = 16 * 1024 * 1024;
/** Stores keep no permissions, and an environment that was uploaded as a folder needs these. */
const PROGRAM = /(^|\/)bin\/[^/]+$/;

/** The files of one manifest on a local disk. It is filled once: another manifest gets another copy. */
export class LocalCopy implements Contents {
  readonly address: string;
  readonly directory: string;
  readonly manifest: Manifest;
  /** Of each file that is complete. A model may write to its own files, and they then differ from the store's. */
  readonly #stamps = new Map<string, string>();

  constructor(address: string, directory: string, manifest: Manifest) {
    this.address = address;
    this.directory = directory;
    this.manifest = manifest;
  }

  /** Links the files that other copies have, and downloads the rest. The caller holds those copies. */
  async fill(bucket: Bucket, others: readonly LocalCopy[], abort: AbortSignal): Promise<void> {
    const { files, folders } = this.manifest;
    for (const folder of ["", ...folders]) await mkdir(join(this.directory, folder), { recursive: true });
    const partsLeft = new Map<string, number>();
    const parts: [string, Part][] = [];
    await inParallel(files, abort, async ([path, object]) => {
      if (await this.#borrow(path, object, others)) return;
      const file = join(this.directory, path);
      await writeFile(file, "", { flag: "wx", mode: PROGRAM.test(path) ? 0o755 : 0o644 });
      if (object.size === 0) await this.#complete(path);
      const partBytes = object.isCompressed ? object.size : PART_BYTES;
      partsLeft.set(path, Math.ceil(object.size / partBytes));
      for (let start = 0; start < object.size; start += partBytes) {
        parts.push([path, { object, file, start, end: Math.min(start + partBytes, object.size) }]);
      }
    });
    await inParallel(parts, abort, async ([path, part], stop) => {
      await bucket.fetch(part, stop);
      partsLeft.set(path, (partsLeft.get(path) as number) - 1);
      if (partsLeft.get(path) === 0) await this.#complete(path);
    });
  }

  digestOf(names: readonly string[]): string {
    return this.manifest.digestOf(names);
  }

  async isIntact(): Promise<boolean> {
    for (const path of this.manifest.files.keys()) if (!(await this.#isIntact(path))) return false;
    return true;
  }

  async #isIntact(path: string): Promise<boolean> {
    return this.#stamps.get(path) === (await this.#stampOf(path).catch(() => ""));
  }

  async #borrow(path: string, { etag, size }: StoredObject, others: readonly LocalCopy[]): Promise<boolean> {
    for (const other of others) {
      const theirs = other.manifest.files.get(path);
      if (theirs?.etag !== etag || theirs.size !== size || !(await other.#isIntact(path))) continue;
      try {
        await link(join(other.directory, path), join(this.directory, path));
      } catch {
        return false; // Not every file system has hard links.
      }
      this.#stamps.set(path, other.#stamps.get(path) as string);
      return true;
    }
    return false;
  }

  async #complete(path: string): Promise<void> {
    this.#stamps.set(path, await this.#stampOf(path));
  }

  /** Without the change time, which a new link moves. */
  async #stampOf(path: string): Promise<string> {
    const { ino, size, mtimeNs } = await lstat(join(this.directory, path), { bigint: true });
    return `${ino} ${size} ${mtimeNs}`;
  }
}

/** The first failure stops the other jobs, and is thrown once they have ended. */
async function inParallel<T>(
  items: Iterable<T>,
  abort: AbortSignal,
  job: (item: T, stop: AbortSignal) => Promise<void>,
): Promise<void> {
  abort.throwIfAborted();
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  using _listening = onAbort(abort, (reason) => stop.abort(reason));
  const waiting = [...items].values();
  const work = async (): Promise<void> => {
    for (const item of waiting) {
      if (stop.signal.aborted) return;
      await job(item, stop.signal).catch((error: unknown) => stop.abort(error));
    }
  };
  await Promise.all(Array.from({ length: REQUESTS_AT_ONCE }, work));
  stop.signal.throwIfAborted();
}
