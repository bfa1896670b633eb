import { readdir, readFile, readlink, realpath } from "node:fs/promises";
import { join } from "node:path";

/** worker/reaper.ts runs a shell with the first name, or in earlier releases the second, and its temporary folder. */
const REAPERS = ["despina-reaper", "despina-janitor"];
/** As deep as `despina serve hf:...` puts a link, with room to spare. */
const MAX_DEPTH = 10;

/**
 * The paths that other processes on this machine run, map or have open, and those that a server's temporary
 * repository links to. That finds the servers of earlier releases, which take no lock.
 */
export class OpenPaths {
  readonly #paths: readonly string[];

  private constructor(paths: readonly string[]) {
    this.#paths = paths;
  }

  static async find(): Promise<OpenPaths> {
    const paths = new Set<string>();
    for (const pid of await readdir("/proc").catch(() => [])) {
      if (!/^\d+$/.test(pid) || Number(pid) === process.pid) continue;
      for (const path of await pathsOf(join("/proc", pid))) paths.add(path);
    }
    return new OpenPaths([...paths]);
  }

  async anyIn(folders: readonly string[]): Promise<boolean> {
    const real = await Promise.all(folders.map((folder) => realpath(folder).catch(() => folder)));
    return [...folders, ...real].some((folder) => this.#paths.some((path) => path.startsWith(`${folder}/`)));
  }
}

/** A process may have gone, or be another user's. */
async function pathsOf(folder: string): Promise<string[]> {
  const read = (name: string): Promise<string> => readFile(join(folder, name), "utf8").catch(() => "");
  const words = (await read("cmdline")).split("\0");
  const scratch = REAPERS.includes(words[3] ?? "") ? words[4] : undefined;
  return [
    ...words,
    ...((await read("maps")).match(/\/.*/g) ?? []),
    ...(await linksIn(join(folder, "fd"), 0)),
    ...(scratch ? await linksIn(scratch, MAX_DEPTH) : []),
  ];
}

async function linksIn(folder: string, depth: number): Promise<string[]> {
  const targets: string[][] = [];
  for (const entry of await readdir(folder, { withFileTypes: true }).catch(() => [])) {
    const path = join(folder, entry.name);
    if (entry.isSymbolicLink()) targets.push([await readlink(path).catch(() => "")]);
    else if (entry.isDirectory() && depth > 0) targets.push(await linksIn(path, depth - 1));
  }
  return targets.flat();
}
