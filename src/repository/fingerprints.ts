import { createHash } from "node:crypto";
import type { BigIntStats } from "node:fs";
import { lstat, open, readdir, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { invalid, quote } from "../base/status.ts";
import { isByproduct } from "./clutter.ts";

const CHUNK_BYTES = 512 * 1024;
/** Links can make a folder as large as the disk. */
export const MAX_FILES_IN_MODEL = 500_000;
const REMEMBERED_FILES = 200_000;
/** File times are coarse: a file this young could change again and keep its times. */
const SETTLED_AFTER_MS = 2000;

interface FolderWalk {
  readonly root: string;
  readonly abort: AbortSignal | undefined;
  files: number;
}

/**
 * Digests of what files and folders hold. Dates do not count, so a `touch` is no change and an edit that
 * restores its date is one. A file is read again only when its inode has changed.
 */
export class Fingerprints {
  /** By path, least recently used first. */
  readonly #known = new Map<string, { readonly stamp: string; readonly digest: string }>();

  /** Of the named entries of a folder. */
  async of(directory: string, names: readonly string[], abort?: AbortSignal): Promise<string> {
    const self = await stat(directory, { bigint: true });
    return this.#entries(directory, names, [identity(self)], { root: directory, abort, files: 0 });
  }

  async #entries(
    directory: string,
    names: readonly string[],
    ancestors: readonly string[],
    walk: FolderWalk,
  ): Promise<string> {
    const hash = createHash("sha256");
    for (const name of names.toSorted()) {
      if (isByproduct(name)) continue;
      if (++walk.files > MAX_FILES_IN_MODEL) throw tooManyFiles(walk.root);
      hash.update(`${name}\0${await this.#entry(join(directory, name), ancestors, walk)}\0`);
      walk.abort?.throwIfAborted();
    }
    return hash.digest("base64");
  }

  async #entry(path: string, ancestors: readonly string[], walk: FolderWalk): Promise<string> {
    const stats = await stat(path, { bigint: true }).catch(() => undefined);
    if (stats?.isFile()) return this.#file(path, stats, walk.abort);
    // A broken link, a socket or a link to a parent has no content.
    if (!stats?.isDirectory() || ancestors.includes(identity(stats))) return "";
    const names = await readdir(path).catch(() => []);
    return this.#entries(path, names, [...ancestors, identity(stats)], walk);
  }

  async #file(path: string, stats: BigIntStats, abort: AbortSignal | undefined): Promise<string> {
    const stamp = stampOf(stats);
    const settled = Math.abs(Date.now() - Number(stats.ctimeMs)) > SETTLED_AFTER_MS;
    const known = this.#known.get(path);
    this.#known.delete(path);
    // If the file cannot be read and the model needs it, the load says so.
    const digest =
      known?.stamp === stamp ? known.digest : await digestOf(path, stats, abort).catch(() => undefined);
    if (digest === undefined) return stamp;
    if (settled) this.#known.set(path, { stamp, digest });
    for (const oldest of this.#known.keys()) {
      if (this.#known.size <= REMEMBERED_FILES) break;
      this.#known.delete(oldest);
    }
    return digest;
  }
}

/** Whether one of the named entries, or anything in it, was written or moved after a moment. Reads no file. */
export async function touchedSince(
  sinceMs: number,
  directory: string,
  names: readonly string[],
): Promise<boolean> {
  const paths = names.map((name) => join(directory, name));
  const seen = new Set<string>();
  for (const path of paths) {
    if (isByproduct(basename(path))) continue;
    const own = await lstat(path, { bigint: true });
    const stats = own.isSymbolicLink() ? await stat(path, { bigint: true }).catch(() => own) : own;
    if (own.ctimeMs > sinceMs || stats.ctimeMs > sinceMs) return true;
    if (!stats.isDirectory() || seen.has(identity(stats)) || paths.length > MAX_FILES_IN_MODEL) continue;
    seen.add(identity(stats));
    for (const name of await readdir(path).catch(() => [])) paths.push(join(path, name));
  }
  return false;
}

export function tooManyFiles(folder: string): Error {
  return invalid(
    `${quote(folder)} holds over ${MAX_FILES_IN_MODEL} files. Move out what the model does not need.`,
  );
}

/** Differs once a file has been written or replaced. */
export function stampOf(stats: BigIntStats): string {
  return `${identity(stats)} ${stats.size} ${stats.mtimeNs} ${stats.ctimeNs}`;
}

function identity({ dev, ino }: BigIntStats): string {
  return `${dev}:${ino}`;
}

async function digestOf(
  path: string,
  { size }: BigIntStats,
  abort: AbortSignal | undefined,
): Promise<string> {
  const hash = createHash("sha256");
  const chunk = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, Number(size)));
  await using file = await open(path);
  // No further than the size that was seen, because the file may be growing.
  for (let left = Number(size); left > 0; ) {
    abort?.throwIfAborted();
    const { bytesRead } = await file.read(chunk, 0, Math.min(left, chunk.length));
    if (bytesRead === 0) break;
    hash.update(chunk.subarray(0, bytesRead));
    left -= bytesRead;
  }
  return hash.digest("base64");
}
