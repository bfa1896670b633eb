import { readdir, realpath } from "node:fs/promises";
import { join } from "node:path";
import { isByproduct } from "../clutter.ts";
import { copyFiles } from "../copy-files.ts";
import { MAX_FILES_IN_MODEL, tooManyFiles } from "../fingerprints.ts";

/**
 * Copies a model's folder with all its versions, since an agent may look at any file. Links are followed, so
 * nothing in the copy leads back to the repository. Returns a path that changed meanwhile, if one did.
 */
export async function copyFolder(from: string, to: string, abort: AbortSignal): Promise<string | undefined> {
  const paths: string[] = [];
  const walk = async (folder: string, ancestors: readonly string[]): Promise<void> => {
    abort.throwIfAborted();
    const names = await readdir(join(from, folder)).catch(() => []); // A file holds nothing.
    if (names.length === 0) return;
    const real = await realpath(join(from, folder));
    if (ancestors.includes(real)) return;
    for (const name of names.filter((each) => !isByproduct(each))) {
      if (paths.push(join(folder, name)) > MAX_FILES_IN_MODEL) throw tooManyFiles(from);
      await walk(join(folder, name), [...ancestors, real]);
    }
  };
  await walk("", []);
  return copyFiles(from, to, paths, abort);
}
