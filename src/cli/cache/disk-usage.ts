import { lstat, readdir } from "node:fs/promises";
import { join } from "node:path";

interface Inode {
  readonly bytes: number;
  readonly links: number;
  /** How many of its links lie in the measured folders. */
  found: number;
}

/** The files in some folders. One with several hard links counts once. */
export class DiskUsage {
  readonly #inodes = new Map<string, Inode>();

  static async of(folders: readonly string[]): Promise<DiskUsage> {
    const usage = new DiskUsage();
    for (const folder of folders) await usage.#walk(folder);
    return usage;
  }

  static sum(parts: readonly DiskUsage[]): DiskUsage {
    const usage = new DiskUsage();
    for (const part of parts) for (const [key, inode] of part.#inodes) usage.#add(key, inode);
    return usage;
  }

  get isEmpty(): boolean {
    return this.#inodes.size === 0;
  }

  get bytes(): number {
    return [...this.#inodes.values()].reduce((sum, { bytes }) => sum + bytes, 0);
  }

  /** What removing the folders gives back: a file that also has a link elsewhere stays. */
  get ownBytes(): number {
    return [...this.#inodes.values()].reduce(
      (sum, each) => sum + (each.found >= each.links ? each.bytes : 0),
      0,
    );
  }

  /** Files may come and go meanwhile. */
  async #walk(folder: string): Promise<void> {
    const paths = (await readdir(folder).catch(() => [])).map((name) => join(folder, name));
    const found = await Promise.all(
      paths.map((path) => lstat(path, { bigint: true }).catch(() => undefined)),
    );
    for (const [at, stats] of found.entries()) {
      if (stats?.isDirectory()) await this.#walk(paths[at] as string);
      else if (stats)
        this.#add(`${stats.dev} ${stats.ino}`, {
          bytes: Number(stats.size),
          links: Number(stats.nlink),
          found: 1,
        });
    }
  }

  #add(key: string, inode: Inode): void {
    this.#inodes.set(key, { ...inode, found: inode.found + (this.#inodes.get(key)?.found ?? 0) });
  }
}
