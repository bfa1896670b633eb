import { lstat, mkdir, symlink } from "node:fs/promises";
import { isAbsolute, join, normalize } from "node:path";
import type { ReadEntry } from "tar";
import { quote } from "../../base/status.ts";

/** tar inflates each read on the event loop, and its own 16 MiB would stall the models that are serving. */
const READ_BYTES = 128 * 1024;

/**
 * Unpacks a tar archive into an empty folder, and writes nothing outside it. A link may point outside, as
 * a virtual environment's `python` does; so links are made last, when nothing can be written through them.
 */
export async function unpack(archive: string, folder: string, abort: AbortSignal): Promise<void> {
  const { extract } = await import("tar");
  const links = new Map<string, string>();
  let fault: string | undefined;
  await extract({
    file: archive,
    cwd: folder,
    maxReadSize: READ_BYTES,
    preserveOwner: false,
    onwarn: (_code, message) => {
      fault ??= message;
    },
    filter: (path, entry) => {
      const { type, linkpath = "" } = entry as ReadEntry;
      fault ??= pathFault(path) ?? (type === "Link" ? pathFault(linkpath) : undefined);
      if (type === "SymbolicLink") links.set(path, linkpath);
      return type !== "SymbolicLink" && fault === undefined && !abort.aborted;
    },
  });
  abort.throwIfAborted();
  if (fault !== undefined) throw new Error(fault);
  for (const [path, target] of links) await makeLink(folder, path, target);
}

function pathFault(path: string): string | undefined {
  if (isAbsolute(path))
    return `Path is absolute: ${quote(path)}. Pack the environment from inside its folder.`;
  if (path.split("/").includes("..")) return `Path contains '..': ${quote(path)} would leave the folder.`;
  return undefined;
}

async function makeLink(folder: string, path: string, target: string): Promise<void> {
  const throughLink = new Error(`the archive writes through a link, at ${quote(path)}`);
  let parent = folder;
  for (const name of normalize(path).split("/").slice(0, -1)) {
    parent = join(parent, name);
    const found = await lstat(parent).catch(() => undefined);
    if (!found) await mkdir(parent);
    else if (!found.isDirectory()) throw throughLink;
  }
  await symlink(target, join(folder, path)).catch((error: NodeJS.ErrnoException) => {
    throw error.code === "EEXIST" ? throughLink : error;
  });
}
