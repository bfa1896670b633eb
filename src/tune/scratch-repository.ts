import { constants } from "node:fs";
import { chmod, copyFile, mkdir, readdir, realpath, stat, symlink } from "node:fs/promises";
import { join } from "node:path";
import { isByproduct, isEnvironment } from "../repository/clutter.ts";
import { CONFIG_FILE, CONFIGS_FOLDER } from "../repository/config-file.ts";
import { isFolder } from "../repository/repository.ts";

/** Larger files are weights, which a model only reads. A neighbour may never be called at all. */
const MOST_COPIED_BYTES = { own: 16 * 2 ** 20, neighbour: 2 ** 20 };

/**
 * Copies a repository, so that neither tuning nor a model that writes beside its code changes the user's.
 * `own` names the model and its steps. What is large or is no model becomes a link.
 */
export async function copyRepository(
  from: string,
  to: string,
  own: readonly string[],
  withNeighbours: boolean,
  abort: AbortSignal,
): Promise<void> {
  await mkdir(to, { recursive: true });
  for (const name of new Set([...own, ...(withNeighbours ? await readdir(from).catch(() => []) : [])])) {
    const [source, target] = [join(from, name), join(to, name)];
    if (own.includes(name)) await copy(source, target, MOST_COPIED_BYTES.own, [], abort);
    else if (await isModel(source)) await copy(source, target, MOST_COPIED_BYTES.neighbour, [], abort);
    else await symlink(source, target);
  }
}

async function isModel(path: string): Promise<boolean> {
  const names = await readdir(path).catch((): string[] => []);
  if (names.includes(CONFIG_FILE) || names.includes(CONFIGS_FOLDER)) return true;
  const version = names.find((name) => /^\d+$/.test(name));
  return version !== undefined && (await isFolder(join(path, version)).catch(() => false));
}

async function copy(
  source: string,
  target: string,
  mostBytes: number,
  ancestors: readonly string[],
  abort: AbortSignal,
): Promise<void> {
  abort.throwIfAborted();
  const stats = await stat(source).catch(() => undefined);
  if (stats?.isFile() && stats.size <= mostBytes) {
    const copied = copyFile(source, target, constants.COPYFILE_FICLONE);
    // The load says so, if it needs a file that cannot be read.
    return copied.then(
      () => chmod(target, stats.mode | 0o200),
      (error) => (error.code === "EACCES" ? symlink(source, target) : Promise.reject(error)),
    );
  }
  const names = stats?.isDirectory() ? await readdir(source).catch(() => undefined) : undefined;
  const real = names && (await realpath(source));
  const isPackages = ancestors.length > 0 && (isEnvironment(names ?? []) || source.endsWith("/node_modules"));
  // TMPDIR may lie below a model's folder. That folder itself is never a link, since trials write into it.
  const holdsTarget = ancestors.length > 0 && target.startsWith(`${real}/`);
  if (!names || !real || ancestors.includes(real) || isPackages || holdsTarget)
    return symlink(source, target);
  await mkdir(target);
  for (const name of names.filter((each) => !isByproduct(each)))
    await copy(join(source, name), join(target, name), mostBytes, [...ancestors, real], abort);
}
