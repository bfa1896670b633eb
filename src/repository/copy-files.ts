import { constants } from "node:fs";
import { copyFile, mkdir, open, readdir, realpath, stat, statfs } from "node:fs/promises";
import { dirname, join } from "node:path";
import { quote, unavailable } from "../base/status.ts";
import { isByproduct } from "./clutter.ts";
import { MAX_FILES_IN_MODEL, stampOf, tooManyFiles } from "./fingerprints.ts";

/** Small, since an idle server keeps each chunk until its next full collection. */
const CHUNK_BYTES = 256 * 1024;
const TMPFS = 0x01021994;

/**
 * The paths of all that a model's folder holds, through links and without byproducts. Of the names in each
 * folder, `wanted` gives those that count.
 */
export async function pathsIn(
  directory: string,
  abort: AbortSignal,
  wanted: (names: string[], folder: string) => string[] = (names) => names,
): Promise<string[]> {
  const paths: string[] = [];
  const walk = async (folder: string, ancestors: readonly string[]): Promise<void> => {
    abort.throwIfAborted();
    const names = wanted(await readdir(join(directory, folder)).catch(() => []), folder); // A file holds nothing.
    if (names.length === 0) return;
    const real = await realpath(join(directory, folder));
    if (ancestors.includes(real)) return;
    for (const name of names.filter((each) => !isByproduct(each))) {
      if (paths.push(join(folder, name)) > MAX_FILES_IN_MODEL) throw tooManyFiles(directory);
      await walk(join(folder, name), [...ancestors, real]);
    }
  };
  await walk("", []);
  return paths;
}

/**
 * Copies files and empty folders, by their paths from `from`, into `to`. Links are followed, and what is
 * missing is left out. Returns a path that changed meanwhile, if one did: the copy may then be half old.
 */
export async function copyFiles(
  from: string,
  to: string,
  paths: readonly string[],
  abort: AbortSignal,
): Promise<string | undefined> {
  const look = (path: string) => stat(join(from, path), { bigint: true }).catch(() => undefined);
  const stamps = new Map<string, string>();
  const uncloned = new Map<string, number>();
  let bytes = 0;
  await mkdir(to, { recursive: true });
  for (const path of new Set(paths)) {
    abort.throwIfAborted();
    const stats = await look(path);
    if (stats?.isDirectory()) await mkdir(join(to, path), { recursive: true });
    if (!stats?.isFile()) continue;
    stamps.set(path, stampOf(stats));
    await mkdir(dirname(join(to, path)), { recursive: true });
    // A clone takes no time and no space. A plain `copyFile` could not be aborted, and would hold one of Node's four threads.
    await copyFile(join(from, path), join(to, path), constants.COPYFILE_FICLONE_FORCE).catch(() => {
      uncloned.set(path, Number(stats.mode));
      bytes += Number(stats.size);
    });
  }
  await checkRoom(to, bytes);
  const changed = async (): Promise<string | undefined> => {
    for (const [path, stamp] of stamps) {
      const stats = await look(path);
      if (!stats || stampOf(stats) !== stamp) return path;
    }
    return undefined;
  };
  try {
    const chunk = Buffer.allocUnsafe(Math.min(bytes, CHUNK_BYTES));
    for (const [path, mode] of uncloned)
      await copyBytes(join(from, path), join(to, path), mode, chunk, abort);
  } catch (error) {
    if (abort.aborted || !(await changed())) throw error;
  }
  return changed();
}

/** A copy takes half of the room at most. Files in memory also count against a container's limit. */
async function checkRoom(folder: string, bytes: number): Promise<void> {
  const { type, bavail, bsize } = await statfs(folder);
  const room = Math.min(bavail * bsize, type === TMPFS ? process.availableMemory() / 2 : Infinity) / 2;
  if (bytes <= room) return;
  const [needed, spare] = [Math.ceil(bytes / 2 ** 20), Math.floor(room / 2 ** 20)];
  throw unavailable(`they take ${needed} MiB, and ${quote(folder)} can spare ${spare} MiB`);
}

async function copyBytes(
  from: string,
  to: string,
  mode: number,
  chunk: Buffer,
  abort: AbortSignal,
): Promise<void> {
  await using source = await open(from);
  await using target = await open(to, "w", mode);
  // No further than its present size, because the file may be growing.
  for (let left = (await source.stat()).size; left > 0; ) {
    abort.throwIfAborted();
    const { bytesRead } = await source.read(chunk, 0, Math.min(left, chunk.length));
    if (bytesRead === 0) return;
    await target.writeFile(chunk.subarray(0, bytesRead));
    left -= bytesRead;
  }
}
