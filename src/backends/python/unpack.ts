import { once } from "node:events";
import { lstat, mkdir, open, symlink } from "node:fs/promises";
import { isAbsolute, join, normalize } from "node:path";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { type ReadEntry, Unpack } from "tar";
import { Deferred } from "../../base/deferred.ts";
import { messageOf, quote } from "../../base/status.ts";

const CHUNK_BYTES = 256 * 1024;
const GZIP_MAGIC = 0x1f8b;

/**
 * Unpacks a tar archive into an empty folder, and writes nothing outside it. A link may point outside, as
 * a virtual environment's `python` does; so links are made last, when nothing can be written through them.
 * It stops at a fault or an abort, and rejects once it no longer writes.
 */
export async function unpack(archive: string, folder: string, abort: AbortSignal): Promise<void> {
  const links = new Map<string, string>();
  let fault: string | undefined;
  const unpacker = new Unpack({
    cwd: folder,
    preserveOwner: false,
    onwarn: (_code, message) => {
      fault ??= message;
    },
    filter: (path, entry) => {
      const { type, linkpath = "" } = entry as ReadEntry;
      fault ??= pathFault(path) ?? (type === "Link" ? pathFault(linkpath) : undefined);
      if (type === "SymbolicLink") links.set(path, linkpath);
      return type !== "SymbolicLink" && fault === undefined;
    },
  });
  const closed = new Deferred();
  unpacker.on("close", () => closed.resolve());
  unpacker.on("error", (error) => {
    fault ??= messageOf(error);
    closed.resolve();
  });

  try {
    for await (const chunk of inflated(archive)) {
      if (abort.aborted || fault !== undefined) break;
      if (!unpacker.write(chunk) && fault === undefined) await once(unpacker, "drain");
    }
  } catch (error) {
    fault ??= messageOf(error);
  }
  unpacker.end();
  await closed.promise;
  abort.throwIfAborted();
  if (fault !== undefined) throw new Error(fault);
  for (const [path, target] of links) await makeLink(folder, path, target);
}

/** tar would inflate on the event loop, and so stall the models that are serving. */
async function* inflated(archive: string): AsyncGenerator<Buffer> {
  const file = await open(archive);
  try {
    const { buffer: magic } = await file.read(Buffer.alloc(2), 0, 2, 0);
    const bytes = file.createReadStream({ highWaterMark: CHUNK_BYTES });
    if (magic.readUInt16BE() !== GZIP_MAGIC) yield* bytes;
    else yield* pipeline(bytes, createGunzip({ chunkSize: CHUNK_BYTES }), () => {}); // Iterating throws.
  } finally {
    await file.close();
  }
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
