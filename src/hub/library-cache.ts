import { randomUUID } from "node:crypto";
import { constants } from "node:fs";
import { chmod, copyFile, mkdir, open, readlink, rename, rm, stat, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import type { HubFile } from "./client.ts";
import { hasDigest, isSound, isWhole } from "./download.ts";
import type { Reference } from "./reference.ts";

/** A file in huggingface_hub's cache, and what it must hold. */
export interface LibraryFile {
  readonly source: string;
  readonly expected: HubFile;
}

/** `model` is at a commit. A file whose digest nothing tells is not taken. */
export async function findInLibrary(
  cache: string,
  model: Reference,
  file: HubFile,
): Promise<LibraryFile | undefined> {
  const folder = join(cache, `models--${model.id.replace("/", "--")}`);
  const snapshot = join(folder, "snapshots", model.revision, file.path);
  // The listing of a gated model may hide a digest that the library was told, and has named its blob after.
  const digest = hasDigest(file) ? file.digest : basename(await readlink(snapshot).catch(() => ""));
  const expected = { ...file, digest };
  if (!hasDigest(expected)) return undefined;
  // A blob serves any commit. On a disk without links, the snapshot holds the file itself.
  for (const source of [join(folder, "blobs", digest), snapshot]) {
    if (await isWhole(source, file)) return { source, expected };
  }
  return undefined;
}

/**
 * Throws if it is damaged. It is copied, which shares its blocks where the disk can: a hard link would pass on a
 * change of mode, and a symbolic one would break when the library's cache is cleared.
 */
export async function copyFromLibrary(
  { source, expected }: LibraryFile,
  partial: string,
  target: string,
): Promise<void> {
  for (const path of [partial, target]) await mkdir(dirname(path), { recursive: true });
  const draft = join(dirname(partial), randomUUID());
  try {
    await writeFile(draft, "");
    const { mode } = await stat(draft); // That of a download, whatever the library's copy has.
    await copyFile(source, draft, constants.COPYFILE_FICLONE);
    await chmod(draft, mode);
    const handle = await open(draft, "r+");
    try {
      if (!(await isSound(handle, expected))) throw new Error("its checksum is not the hub's");
      await handle.sync();
    } finally {
      await handle.close();
    }
    if (!(await isWhole(target, expected))) await rename(draft, target);
  } finally {
    await rm(draft, { force: true });
  }
}
