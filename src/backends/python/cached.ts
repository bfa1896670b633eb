import { existsSync } from "node:fs";
import { readdir, readFile, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { CacheEntry } from "../../base/cache-entry.ts";
import { cacheFolder } from "../../base/cache-folder.ts";
import { isLocked, lockAlone } from "../../base/file-lock.ts";
import { ENVIRONMENTS, type PinnedEnvironment } from "../../config/environments.ts";
import { MARK } from "./installer.ts";
import { recipeOf } from "./recipe.ts";

/** What a mark says. Those of earlier releases are empty. */
interface Facts {
  readonly environment?: string;
  readonly recipe?: string;
  readonly requirements?: string;
  /** The folder's name of the pinned environment that this one adds to. */
  readonly base?: string;
}

/** Any other folder is not Despina's to remove. */
const FOLDER_NAME = /^([\da-f]{24}|[\w-]+-[\da-f]{12})$/;
/** The children of a killed installer hold its lock until they have gone. */
const DYING_ATTEMPTS = 10;
const DYING_DELAY_MS = 50;

/** The environments in the cache, finished or not. */
export async function cachedEnvironments(): Promise<CacheEntry[]> {
  const entries: CacheEntry[] = [];
  for (const name of await folderNames()) {
    const root = rootOf(name);
    const facts = await readFacts(name);
    const used = await stat(facts ? join(root, MARK) : root).catch(() => undefined);
    if (!used) continue;
    entries.push({
      kind: "environment",
      name,
      aliases: facts?.environment ? [facts.environment] : [],
      detail: facts?.requirements ?? "",
      folders: [root],
      lastUsed: used.mtime,
      waste: facts ? ((await isOutdated(facts)) ? "outdated" : undefined) : "unfinished",
      isLocked: async () => (await isLocked(`${root}.lock`)) || isLocked(join(root, MARK)),
      remove: () => remove(root, facts !== undefined),
    });
  }
  return entries;
}

/** Leaves one that another process is building. */
export async function removeUnfinished({ name }: PinnedEnvironment): Promise<void> {
  for (const root of (await folderNames()).filter((each) => each.startsWith(`${name}-`)).map(rootOf)) {
    for (let attempt = 0; attempt < DYING_ATTEMPTS; attempt++) {
      if (existsSync(join(root, MARK)) || (await remove(root, false))) break;
      await sleep(DYING_DELAY_MS);
    }
  }
}

/** The installer's lock file stays, because another process may be about to take it. */
async function remove(root: string, wasFinished: boolean): Promise<boolean> {
  const mark = join(root, MARK);
  await using installing = await lockAlone(`${root}.lock`);
  if (!installing || existsSync(mark) !== wasFinished) return false;
  if (wasFinished) {
    await using unused = await lockAlone(mark);
    if (!unused) return false;
    await rm(mark); // First, so that a prune that is killed leaves nothing that seems whole.
  }
  await rm(root, { recursive: true, force: true });
  return true;
}

async function isOutdated({ environment, recipe, base }: Facts): Promise<boolean> {
  if (base !== undefined) {
    const facts = await readFacts(base);
    return !facts || isOutdated(facts);
  }
  if (environment === undefined) return false;
  const pinned = ENVIRONMENTS.find(({ name }) => name === environment);
  return !pinned || recipe !== (await recipeOf(pinned));
}

/** Undefined if there is no mark. */
async function readFacts(name: string): Promise<Facts | undefined> {
  const mark = join(rootOf(name), MARK);
  try {
    return { ...JSON.parse(await readFile(mark, "utf8")) };
  } catch {
    return existsSync(mark) ? {} : undefined;
  }
}

async function folderNames(): Promise<string[]> {
  return (await readdir(cacheFolder("python")).catch(() => []))
    .filter((name) => FOLDER_NAME.test(name))
    .sort();
}

function rootOf(name: string): string {
  return join(cacheFolder("python"), name);
}
