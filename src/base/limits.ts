/** The limits that `ulimit` puts on this process and its children. */
import { closeSync, openSync, readFileSync } from "node:fs";
import { devNull } from "node:os";

/**
 * Throws the system's error unless this many files can be opened now. Call it right before a step from which
 * Node.js does not recover if descriptors run out halfway.
 */
export function checkDescriptors(count: number): void {
  const opened: number[] = [];
  try {
    while (opened.length < count) opened.push(openSync(devNull, "r"));
  } catch (error) {
    throw Object.assign(new Error("the server has run out of file descriptors"), error);
  } finally {
    for (const fd of opened) closeSync(fd);
  }
}

/** Infinity where there is none, or the system does not tell. */
export function limitBytes(of: "file size" | "address space"): number {
  try {
    const limits = readFileSync("/proc/self/limits", "latin1");
    return Number(new RegExp(`^Max ${of} +(\\d+)`, "m").exec(limits)?.[1] ?? Infinity);
  } catch {
    return Infinity;
  }
}

/** More than the files of any part of ours that loads on first use. */
const IMPORT_DESCRIPTORS = 16;

/** Loads code on first use. Node.js never tries a failed import again, so none begins without descriptors. */
export function lazily<T>(load: () => Promise<T>): () => Promise<T> {
  let loaded: Promise<T> | undefined;
  return async () => {
    if (!loaded) checkDescriptors(IMPORT_DESCRIPTORS);
    loaded ??= load();
    return loaded;
  };
}
