import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import type { HubSnapshot } from "./client.ts";
import { isCommit } from "./reference.ts";

/** The places of one commit in its model's folder. */
export interface CommitPaths {
  readonly files: string;
  /** The files that are arriving. */
  readonly partial: string;
  /** Whoever uses the commit holds a shared lock on this file, and sets its time. */
  readonly lock: string;
  /** Exists once the commit has been asked for by its name: then no later one supersedes it. */
  readonly pin: string;
}

/** What a revision was when it was last fetched in full. */
export interface StoredListing {
  readonly file: string;
  /** As in the file's name, where it is encoded as a part of an address. */
  readonly revision: string;
  readonly listing: HubSnapshot;
}

export function modelFolder(root: string, id: string): string {
  return join(root, id.replace("/", "--"));
}

export function commitPaths(folder: string, commit: string): CommitPaths {
  return {
    files: join(folder, "files", commit),
    partial: join(folder, "partial", commit),
    lock: join(folder, "locks", commit),
    pin: join(folder, "locks", `${commit}.pinned`),
  };
}

export async function storedListings(folder: string): Promise<StoredListing[]> {
  const found: StoredListing[] = [];
  for (const name of await namesIn(join(folder, "revisions"))) {
    const [, revision] = /^([^@]+)(@\w+)?\.json$/.exec(name) ?? [];
    const file = join(folder, "revisions", name);
    const listing = revision && (await readListing(file));
    if (listing) found.push({ file, revision, listing });
  }
  return found;
}

/** One that is damaged is as good as none. */
export async function readListing(file: string): Promise<HubSnapshot | undefined> {
  try {
    const listing: HubSnapshot = JSON.parse(await readFile(file, "utf8"));
    return isCommit(listing.commit) && Array.isArray(listing.files) ? listing : undefined;
  } catch {
    return undefined;
  }
}

export async function namesIn(folder: string): Promise<string[]> {
  return (await readdir(folder).catch(() => [])).sort();
}
