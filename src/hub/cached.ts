import { existsSync } from "node:fs";
import { mkdir, rm, rmdir, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { unescape as decode } from "node:querystring";
import type { CacheEntry } from "../base/cache-entry.ts";
import { cacheFolder } from "../base/cache-folder.ts";
import { isLocked, lockAlone } from "../base/file-lock.ts";
import { commitPaths, namesIn, type StoredListing, storedListings } from "./cache-layout.ts";
import { isCommit, isModelId, PREFIX } from "./reference.ts";

const PARTS = ["files", "partial", "revisions", "locks"];
const SHORT_COMMIT = 12;

/** Each commit of each model in the cache, and apart from it the partial files of one that is usable. */
export async function cachedDownloads(): Promise<CacheEntry[]> {
  const entries: CacheEntry[] = [];
  for (const name of await namesIn(cacheFolder("hub"))) {
    const id = name.replace("--", "/");
    if (!isModelId(id)) continue;
    const folder = join(cacheFolder("hub"), name);
    const listings = await storedListings(folder);
    const commits = new Set(listings.map(({ listing }) => listing.commit));
    for (const part of PARTS) for (const each of await namesIn(join(folder, part))) commits.add(each);
    for (const commit of [...commits].filter(isCommit))
      entries.push(...(await entriesOf(id, folder, commit, listings)));
  }
  return entries;
}

async function entriesOf(
  id: string,
  folder: string,
  commit: string,
  listings: readonly StoredListing[],
): Promise<CacheEntry[]> {
  const { files, partial, lock } = commitPaths(folder, commit);
  const own = listings.filter(({ listing }) => listing.commit === commit);
  const revisions = [...new Set(own.map(({ revision }) => decode(revision)))].filter(
    (each) => !isCommit(each),
  );
  const short = commit.slice(0, SHORT_COMMIT);
  const names = [id, ...[short, commit, ...revisions].map((revision) => `${id}@${revision}`)];
  const isWhole = own.length > 0;
  const download: CacheEntry = {
    kind: "download",
    name: `${PREFIX}${id}@${short}`,
    aliases: names.flatMap((name) => [name, PREFIX + name]),
    detail: revisions.join(", "),
    folders: isWhole ? [files] : [files, partial],
    // Earlier releases kept no time of use.
    lastUsed: new Date((await newestMs([lock])) || (await newestMs([files, partial, ...own.map(fileOf)]))),
    waste: isWhole
      ? (await isSuperseded(folder, commit, listings))
        ? "superseded"
        : undefined
      : "unfinished",
    isLocked: () => isLocked(lock),
    remove: () => removeCommit(folder, commit, own),
  };
  if (!isWhole || !existsSync(partial)) return [download];
  const remove = (): Promise<boolean> => removePartial(folder, commit);
  return [download, { ...download, kind: "partial", folders: [partial], waste: "unfinished", remove }];
}

/** No branch or tag is at the commit, and one has been fetched since. */
async function isSuperseded(
  folder: string,
  commit: string,
  listings: readonly StoredListing[],
): Promise<boolean> {
  const named = listings.filter(({ revision }) => !isCommit(revision));
  if (existsSync(commitPaths(folder, commit).pin) || named.some(({ listing }) => listing.commit === commit))
    return false;
  const own = listings.filter(({ revision }) => revision === commit);
  return (await newestMs(named.map(fileOf))) >= (await newestMs(own.map(fileOf)));
}

async function removeCommit(
  folder: string,
  commit: string,
  seen: readonly StoredListing[],
): Promise<boolean> {
  const { files, partial, lock, pin } = commitPaths(folder, commit);
  await mkdir(dirname(lock), { recursive: true });
  {
    await using alone = await lockAlone(lock);
    if (!alone) return false;
    const own = (await storedListings(folder)).filter(({ listing }) => listing.commit === commit);
    // A pull has finished since the entry was judged.
    if (own.some(({ file }) => !seen.map(fileOf).includes(file))) return false;
    // The listings go first, so that a prune that is killed leaves nothing that seems whole.
    for (const path of [...own.map(fileOf), files, partial, pin, lock])
      await rm(path, { recursive: true, force: true });
  }
  // These fail while they hold anything else.
  for (const path of [...PARTS.map((part) => join(folder, part)), folder]) await rmdir(path).catch(() => {});
  return true;
}

async function removePartial(folder: string, commit: string): Promise<boolean> {
  const { partial, lock } = commitPaths(folder, commit);
  if (!existsSync(partial)) return true; // It went with its commit.
  const hadLock = existsSync(lock);
  await mkdir(dirname(lock), { recursive: true });
  await using alone = await lockAlone(lock);
  if (!alone) return false;
  await rm(partial, { recursive: true, force: true });
  if (!hadLock) await rm(lock); // Its time would count as a use.
  return true;
}

function fileOf({ file }: StoredListing): string {
  return file;
}

/** 0 if none exists. */
async function newestMs(paths: readonly string[]): Promise<number> {
  const found = await Promise.all(paths.map((path) => stat(path).catch(() => undefined)));
  return Math.max(0, ...found.map((each) => each?.mtimeMs ?? 0));
}
