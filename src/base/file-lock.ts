import { constants } from "node:fs";
import { type FileHandle, open, stat } from "node:fs/promises";
import { createRequire } from "node:module";
import { constants as os } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { quote, unavailable } from "./status.ts";

const LOCK_SH = 1;
const LOCK_EX = 2;
const LOCK_NB = 4;
const RETRY_MS = 50;
/** A prune holds its lock while it removes gigabytes. */
const CLAIM_TIMEOUT_MS = 300_000;

/**
 * Marks a cache's entry as in use, and as last used now, by a shared lock on one of its files. The kernel ends
 * the lock with the process, however that ends, and shows it to every container on the volume.
 * Undefined if the file is not there, or was removed meanwhile.
 */
export async function claim(
  path: string,
  { create = false, abort }: { create?: boolean; abort?: AbortSignal } = {},
): Promise<AsyncDisposable | undefined> {
  const file = await open(path, constants.O_RDONLY | (create ? constants.O_CREAT : 0)).catch(
    (error: NodeJS.ErrnoException) => {
      if (error.code !== "ENOENT") throw error;
    },
  );
  if (!file) return undefined;
  let isHeld = false;
  try {
    const deadlineMs = performance.now() + CLAIM_TIMEOUT_MS;
    // Where locks do not work, the model is served all the same: a prune cannot lock there either.
    while (flock(file, LOCK_SH) === "busy") {
      if (performance.now() > deadlineMs)
        throw unavailable(`${quote(path)} stays locked. End the 'despina cache prune' that holds it.`);
      await sleep(RETRY_MS, undefined, abort && { signal: abort }).catch(() => abort?.throwIfAborted());
    }
    isHeld = await isStillAt(path, file);
  } finally {
    if (!isHeld) await file.close();
  }
  if (!isHeld) return undefined;
  // A read-only cache keeps its old times.
  const touch = (): Promise<void> => file.utimes(new Date(), new Date()).catch(() => {});
  await touch();
  return { [Symbol.asyncDispose]: () => touch().then(() => file.close()) };
}

/** Keeps every claim out, so that the file may be removed. Undefined if another process has a lock on it. */
export async function lockAlone(path: string): Promise<AsyncDisposable | undefined> {
  // NFS gives this lock only to a writer.
  const file = await open(path, constants.O_RDWR | constants.O_CREAT);
  const outcome = flock(file, LOCK_EX);
  if (outcome === "locked" && (await isStillAt(path, file)))
    return { [Symbol.asyncDispose]: () => file.close() };
  await file.close();
  if (outcome !== "unsupported") return undefined;
  throw unavailable(`${quote(path)} cannot be locked here, so nothing shows whether a server uses it`);
}

/** Writes nothing. A process that claims the file meanwhile waits for a moment. */
export async function isLocked(path: string): Promise<boolean> {
  const file = await open(path, "r+")
    .catch(() => open(path, "r"))
    .catch(() => undefined);
  try {
    return file !== undefined && flock(file, LOCK_EX) === "busy";
  } finally {
    await file?.close();
  }
}

async function isStillAt(path: string, file: FileHandle): Promise<boolean> {
  return (await stat(path).catch(() => undefined))?.ino === (await file.stat()).ino;
}

function flock({ fd }: FileHandle, kind: number): "locked" | "busy" | "unsupported" {
  try {
    // Not imported, because the server must start where koffi has no build.
    const koffi: typeof import("koffi") = createRequire(import.meta.url)("koffi");
    if (koffi.load(null).func("int flock(int, int)")(fd, kind | LOCK_NB) === 0) return "locked";
    return koffi.errno() === os.errno.EAGAIN ? "busy" : "unsupported";
  } catch {
    return "unsupported";
  }
}
